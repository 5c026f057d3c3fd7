"""Logarithmic axes with plain numbers."""

from typing import Any

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

# Sizes that span more than this factor get a logarithmic axis.
LINEAR_SPAN = 5
PLAIN_NUMBERS = FuncFormatter(lambda number, _: f"{number:g}")


def plain_ticks(axis: Any, span: float) -> None:
    subs = (1,) if span > 300 else (1, 2, 5) if span > LINEAR_SPAN else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(subs)))
    axis.set_major_formatter(PLAIN_NUMBERS)
    axis.set_minor_formatter(NullFormatter())
