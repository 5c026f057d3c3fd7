"""Plots of the `ring` monitor: its MSR, a window's ring and spectrum, and the ranking of its factors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.gaussian import marchenko_pastur_edges
from gridsentry.base.seeds import random_stream
from gridsentry.conditioning.gaps import fill_gaps
from gridsentry.monitors.ring import RingMonitor, laws, literal
from gridsentry.monitors.ring.areas import Area, split_areas
from gridsentry.monitors.ring.rings import RingRecipe
from gridsentry.monitors.ring.tidy import Tidier
from gridsentry.plots.room import Room, legend_above
from gridsentry.plots.style import (
    BLUE,
    GREEN,
    GREY,
    LABEL_WIDTH,
    ORANGE,
    PINK,
    NothingToPlot,
    axes,
    draw_series,
    is_meter,
    monitor_of,
    name_width,
    plain,
    shade_alarms,
    shade_truth,
)
from gridsentry.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The best-ranked factors get a curve each, in these colours, and this many get a bar.
FACTOR_COLOURS = (ORANGE, GREEN, PINK)
RANKED_FACTORS = 12
# The spectrum is drawn this far beyond the law's upper edge. A signal's eigenvalue lies much further out.
SPECTRUM_REACH, SPECTRUM_BINS = 1.4, 40


def plot_msr(result: Result, monitor: str = "ring", ax: Axes | None = None) -> Axes:
    """The MSR of the status matrix and of the best-ranked factors, with the inner radii, truth and alarms."""
    msr = _msr(result, monitor)
    recipe, areas, _ = _setting(result, monitor)
    factors = _ranking(result, monitor)["factor"]
    ax = axes(ax)
    shade_truth(ax, result)
    shade_alarms(ax, result, monitor)
    draw_series(ax, msr, color=BLUE, label="status")
    for factor, colour in zip(factors, FACTOR_COLOURS, strict=False):
        draw_series(
            ax, result.scores[f"{monitor}.msr[{factor}]"], color=colour, label=f"with {plain(factor, name_width(ax))}"
        )
    rows = [area.rows for area in areas]
    for augmented in (False, True) if len(factors) else (False,):
        radius = float(np.average([recipe.inner_radius(area, augmented) for area in areas], weights=rows))
        label = "inner radius with a factor" if augmented else "inner radius"
        ax.axhline(radius, color=GREY if augmented else BLUE, linewidth=0.8, linestyle="--", label=label)
    ax.set_ylabel("mean spectral radius")
    legend_above(ax)
    return ax


def plot_ring(
    result: Result, monitor: str = "ring", step: int | None = None, factor: str | None = None, ax: Axes | None = None
) -> Axes:
    """The eigenvalues of the window that ends at `step`, by the paper's literal algorithm; with `factor`, augmented.

    The default step is that of the lowest MSR. Of several areas, the one with the lowest MSR is drawn.
    """
    matrices, label = _matrices(result, monitor, step, factor)
    eigenvalues = literal.ring_eigenvalues(matrices, random_stream(0, "ring plot"))
    rows, steps = matrices[0].shape
    msr = literal.mean_spectral_radius(eigenvalues)
    ax = axes(ax)
    ax.scatter(eigenvalues.real, eigenvalues.imag, s=9 * Room.of(ax).mark_scale ** 2, color=BLUE, label=label)
    turn = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    edges = np.concatenate([turn, [np.nan], laws.inner_radius(rows / steps, len(matrices)) * turn])
    ax.plot(edges.real, edges.imag, color=GREY, linewidth=1, label="ring law")
    ax.plot(msr * turn.real, msr * turn.imag, color=ORANGE, linewidth=1, linestyle="--", label=f"MSR {msr:.3f}")
    ax.set(xlabel="real part", ylabel="imaginary part")
    ax.set_aspect("equal", adjustable="datalim")
    legend_above(ax)
    return ax


def plot_spectrum(
    result: Result, monitor: str = "ring", step: int | None = None, factor: str | None = None, ax: Axes | None = None
) -> Axes:
    """That window's covariance spectrum and its kernel density, against the Marchenko-Pastur law."""
    matrices, label = _matrices(result, monitor, step, factor)
    eigenvalues = np.maximum(literal.covariance_eigenvalues(matrices[-1]), 0)
    ratio = len(eigenvalues) / matrices[-1].shape[1]
    reach = SPECTRUM_REACH * marchenko_pastur_edges(ratio)[1]
    points, width = np.linspace(0, reach, 10 * SPECTRUM_BINS), reach / SPECTRUM_BINS
    counts, bins = np.histogram(eigenvalues, SPECTRUM_BINS, (0, reach))
    ax = axes(ax)
    ax.stairs(counts / (len(eigenvalues) * width), bins, fill=True, color=BLUE, alpha=0.25, label=label)
    ax.plot(points, literal.kernel_density(eigenvalues, points, width), color=BLUE, label="kernel density")
    ax.plot(points, laws.marchenko_pastur_density(points, ratio), color=ORANGE, label="Marchenko–Pastur")
    if beyond := np.count_nonzero(eigenvalues > reach):
        note = f"{beyond} more, up to {eigenvalues.max():.3g} →"
        ax.text(
            1,
            0.15,
            note,
            transform=ax.transAxes,
            horizontalalignment="right",
            color=GREY,
            fontsize=Room.of(ax).font_size,
        )
    ax.set(xlabel="eigenvalue of the correlation matrix", ylabel="density", xlim=(0, reach))
    legend_above(ax)
    return ax


def plot_factors(result: Result, monitor: str = "ring", ax: Axes | None = None) -> Axes:
    """The factors by their degree of correlation."""
    _msr(result, monitor)
    ranking = _ranking(result, monitor).head(RANKED_FACTORS)
    if ranking.empty:
        raise NothingToPlot(f"The monitor {monitor!r} has no factors.")
    ax = axes(ax)
    places = np.arange(len(ranking))
    ax.bar_label(
        ax.barh(places, ranking["degree"], height=0.6, color=BLUE),
        fmt="%.3g",
        padding=3,
        fontsize=Room.of(ax).font_size,
    )
    ax.set_yticks(places, [plain(factor, name_width(ax)) for factor in ranking["factor"]])
    ax.set(xlabel="shared variance, summed over the steps", ylim=(len(places) - 0.5, -0.5))
    ax.margins(x=0.15)
    return ax


def _msr(result: Result, monitor: str) -> pd.Series:
    msr = result.scores.get(f"{monitor_of(result, monitor)}.msr")
    if msr is None or msr.isna().all():
        raise NothingToPlot(f"The monitor {monitor!r} has logged no MSR.")
    return msr


def _ranking(result: Result, monitor: str) -> pd.DataFrame:
    return result.tables.get(f"{monitor}.factors", pd.DataFrame(columns=["factor"]))


def _setting(result: Result, monitor: str) -> tuple[RingRecipe, list[Area], list[str]]:
    """The recipe, the areas and the meters that the monitor had."""
    twin = RingMonitor(**result.summary["monitors"][monitor]["parameters"])
    recipe = twin.recipe(result.summary["baseline_steps"])
    meters = result.measurements.columns[is_meter(result)].tolist()
    return recipe, split_areas(meters, recipe.window_steps, twin.areas), meters


def _matrices(result: Result, monitor: str, step: int | None, factor: str | None) -> tuple[list[Floats], str]:
    """The data matrices that end at a step, and a label for them."""
    msr = _msr(result, monitor)
    recipe, areas, meters = _setting(result, monitor)
    whole = msr.iloc[recipe.span - 1 :].dropna()
    if whole.empty:
        raise NothingToPlot("The result holds no whole window.")
    step = int(whole.idxmin()) if step is None else step
    if step not in whole.index:
        raise InputError(f"No whole window ends at step {step}. Choose one from {whole.index[0]} to {whole.index[-1]}.")
    if factor is not None and factor not in (factors := _ranking(result, monitor)["factor"].tolist()):
        raise unknown("factor", factor, factors)
    area = areas[result.tables[f"{monitor}.area_msr"].loc[step].argmin() if len(areas) > 1 else 0]
    window, random = result.measurements.loc[:step].iloc[-recipe.span :], random_stream(0, "ring plot noise")
    readings = window[meters].to_numpy()
    tidier = Tidier(readings, meters, random)
    status = np.transpose([tidier.next(values) for values in readings])
    series = None if factor is None else fill_gaps(window[[factor]].to_numpy())[:, 0]
    label = f"step {step}" + (f", {plain(area.name, LABEL_WIDTH)}" if len(areas) > 1 else "")
    label += "" if factor is None else f", with {plain(factor, LABEL_WIDTH)}"
    return recipe.matrices(area, status, series, random), label


PANELS: dict[str, Callable[..., Axes]] = {
    "Mean spectral radius": plot_msr,
    "Eigenvalues in their ring, at the lowest MSR": plot_ring,
    "Spectrum against Marchenko–Pastur, at the lowest MSR": plot_spectrum,
    "Factors by degree of correlation": plot_factors,
}
