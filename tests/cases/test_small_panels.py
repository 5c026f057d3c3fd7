"""Every plot stays legible as a panel of 3.3 by 2.2 inches, under matplotlib's default type."""

from functools import partial
from itertools import pairwise

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gridsentry import plots
from gridsentry.cases import sweep
from gridsentry.cases.sweeps import plots as sweep_plots

SCENARIO = {
    "grid": "case9",
    "steps": 130,
    "baseline_steps": 80,
    "max_delay": 15,
    "grace_steps": 5,
    "background": {"load_noise": 0.01},
    "meters": {"set": "scada"},
    "events": [
        {"kind": "load_step", "bus": 4, "delta_p_mw": 40, "start": 85, "stop": 90},
        {"kind": "line_fault", "line": 1, "position": 0.4, "p_mw": 30, "start": 100, "stop": 105},
        {"kind": "load_step", "bus": 6, "delta_p_mw": 10, "start": 115, "stop": 120},
    ],
    "monitors": [{"kind": "ring", "window_steps": 50, "factors": ["load.0.p_mw"]}, {"kind": "wls"}, {"kind": "fcm"}],
}


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    study = sweep(SCENARIO, tmp_path_factory.mktemp("panels") / "out", seeds=1, report=False)
    ((_, result),), (rivals,) = study.results(), study.groups()
    times = pd.date_range("2024-03-01", periods=130, freq="h", tz="Europe/Berlin")
    result.tables["time"] = pd.DataFrame({"time": times}, result.scores.index)
    of_the_run = {name: partial(getattr(plots, name), result) for name in plots.__all__ if name.startswith("plot_")}
    return of_the_run | {
        "plot_trade_off": partial(sweep_plots.plot_trade_off, rivals),
        "plot_delay_trade_off": partial(sweep_plots.plot_delay_trade_off, rivals),
        "plot_delays": partial(sweep_plots.plot_delays, rivals),
        "plot_sizes": partial(sweep_plots.plot_sizes, rivals, "load_step", "MW"),
        "plot_smallest_steps": partial(sweep_plots.plot_smallest_steps, rivals[0]),
    }


def tick_boxes(axis):
    low, high = sorted(axis.get_view_interval())
    shown = [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    return [label.get_window_extent() for label in shown if label.get_text() and not label.get_rotation()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in (*plots.__all__, *vars(sweep_plots)) if name.startswith("plot_")])
def test_a_plot_keeps_to_its_panel_and_leaves_room_for_its_data(drawings, name):
    figure = Figure((3.3, 2.2), dpi=72, layout="constrained")
    ax = drawings[name](ax=figure.subplots())
    FigureCanvasAgg(figure).draw()
    assert ax.bbox.width > 0.45 * figure.bbox.width and ax.bbox.height > 0.45 * figure.bbox.height
    drawn = figure.get_tightbbox().transformed(figure.dpi_scale_trans)
    assert all(figure.bbox.padded(2).contains(*corner) for corner in drawn.corners())
    for axis in (ax.xaxis, ax.yaxis) if ax.axison else ():
        assert not any(one.overlaps(other) for one, other in pairwise(tick_boxes(axis)))
        assert axis.label.get_fontsize() == 7
