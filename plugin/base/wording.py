"""Numbers and names as text, for the terminal, the plots and the reports alike."""

import pandas as pd


def figure_text(value: float | None) -> str:
    """A count in full, any other figure to three digits, and a dash where it is undefined."""
    if value is None or pd.isna(value):
        return "–"
    return f"{value:,.0f}" if float(value).is_integer() or abs(value) >= 100 else f"{value:.3g}"


def percent_text(share: float) -> str:
    return f"{figure_text(100 * share)}%"


def counted(number: float, noun: str) -> str:
    """Such as "1 step" and "1,200 steps"."""
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def printable(text: object) -> str:
    """A user's text with a space for each control character."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))
