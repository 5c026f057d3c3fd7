import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from results import grid_tables, mixed_result, readings, result_of
from scipy.spatial.distance import pdist

from gridsentry import InputError, Result, plots
from gridsentry.plots import style
from gridsentry.plots.confusion import confusion_table
from gridsentry.plots.grid_layout import bus_positions
from gridsentry.plots.heat_map import usual_values
from gridsentry.simulation.layout import layout_tables
from gridsentry.simulation.tables import describe_grid

GENERAL = ["plot_timeline", "plot_score", "plot_heat_map", "plot_grid", "plot_close_up", "plot_confusion"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return Result.load(mixed_result().save(tmp_path_factory.mktemp("plots") / "run", report=False))


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def long_result(values):
    """Built directly, since 100,000 updates would take seconds."""
    result = result_of(readings(50, values.shape[1]))
    steps = pd.RangeIndex(len(values), name="step")
    result.measurements = pd.DataFrame(values, steps, result.measurements.columns)
    result.scores = pd.DataFrame({"z.score": values[:, 0], "z.threshold": 2.0}, steps)
    result.summary["steps"] = len(values)
    return result


@pytest.mark.parametrize("name", GENERAL)
def test_each_plot_works_alone(mixed, name):
    from matplotlib import pyplot

    ax = getattr(plots, name)(mixed)
    pyplot.close(ax.figure)
    assert ax.has_data()


def test_every_plot_is_exported():
    from importlib import import_module
    from pkgutil import iter_modules

    modules = [import_module(f"{plots.__name__}.{one.name}") for one in iter_modules(plots.__path__)]
    written = {value for module in modules for name, value in vars(module).items() if name.startswith("plot_")}
    assert written <= {getattr(plots, name) for name in plots.__all__}


def test_timeline_marks_each_verdict(mixed, ax):
    drawn = lines(plots.plot_timeline(mixed, ax))
    assert {name: list(points[:, 0]) for name, points in drawn.items()} == {
        "found": [62],
        "not located": [140],
        "false alarm": [180],
        "missed": [100],
    }
    assert ax.xaxis.get_major_formatter()(100, 0) == "100\n2024-03-02\n01:00"


def test_grid_marks_true_and_blamed_places(mixed, ax):
    drawn = lines(plots.plot_grid(mixed, ax=ax))
    assert drawn["true event"].tolist() == [[0, 0], [4, 2], [5, 4]]
    assert drawn["blamed by z"].tolist() == drawn["false alarm of z"].tolist() == [[0, 0]]
    assert [line.get_xydata().tolist() for line in ax.lines if line.get_linestyle() == ":"] == [[[0, 0], [5, 4]]]
    points = plots.GridMap(mixed.tables).points(["load.7.p_mw", "line.0.p_to_mw", "wind"])
    np.testing.assert_array_equal(points, [[0, 0], [2, 0], [np.nan, np.nan]])


def test_confusion_counts_every_event(mixed):
    counts = confusion_table(mixed, "z").stack()
    assert counts[counts > 0].to_dict() == {
        ("load_change", "load_change"): 1,
        ("line_fault", "load_change"): 1,
        ("line_trip", "(missed)"): 1,
    }


def test_close_up_shows_the_blamed_channel_or_else_the_one_that_moved(ax):
    rows = readings()
    rows[90, 2] += 1
    result = result_of(rows, channels=["a", "b", "c|d", "e"])
    assert plots.plot_close_up(result, ax=ax).get_title("left") == "blamed: c|d"
    assert ax.lines[0].get_ydata().max() == rows[90, 2]
    result.detections["channels"] = "a|c|d|e"
    assert plots.plot_close_up(result, ax=ax).get_title("left") == "blamed: c|d"
    result.detections["channels"] = "e|a"
    result.detections["element"] = "e"
    assert plots.plot_close_up(result, ax=ax).get_title("left") == "blamed: e"
    result.detections[["element", "channels"]] = None
    assert plots.plot_close_up(result, ax=ax).get_title("left") == "moved most: c|d"


@pytest.mark.parametrize("step", [0, 54_321, 99_999])
def test_one_step_survives_thinning(step):
    values = readings(100_000, 2)
    values[step] = 9, -9
    result = long_result(values)
    score = lines(plots.plot_score(result, ax=Figure().subplots()))["score"]
    assert len(score) <= 3000 and score[:, 1].max() == 9
    assert abs(score[score[:, 1].argmax(), 0] - step) < 100
    cells = plots.plot_heat_map(result, Figure().subplots()).images[0].get_array()
    assert cells[0].max() > 1000 and cells[1].min() < -1000
    assert abs(cells[0].argmax() - step / 100_000 * cells.shape[1]) <= 1


def test_one_channel_of_many_survives_thinning(ax):
    values = readings(60, 3000)
    values[55, 1234] = -5
    cells = plots.plot_heat_map(long_result(values), ax).images[0].get_array()
    assert np.argwhere(np.abs(cells) > 100).tolist() == [[1234 * len(cells) // 3000, 55]]


@pytest.mark.parametrize("steps", [10, 100_000])
def test_a_value_between_gaps_gets_a_dot(ax, steps):
    series = pd.Series(np.nan, range(steps))
    series[5] = 3.0
    style.draw_series(ax, series)
    line = ax.lines[0]
    assert line.get_marker() == "." and set(line.get_ydata()[line.get_markevery()]) == {3}


def test_an_infinite_score_is_drawn_highest(ax):
    values = readings(100, 1)
    values[70] = np.inf
    score = lines(plots.plot_score(long_result(values), ax=ax))["score"][:, 1]
    assert np.isfinite(score).all() and score.argmax() == 70 and score.max() > 2


def test_usual_values_agree_with_numpy_and_cover_late_channels():
    values = readings(150, 3)
    values[np.random.default_rng(2).random(values.shape) < 0.3] = np.nan
    values[:100, 2] = np.nan
    centre, spread = usual_values(values, 100)
    np.testing.assert_allclose(centre[:2], np.nanmedian(values[:100, :2], axis=0))
    np.testing.assert_allclose(spread, 0.001, rtol=0.4)


def test_a_spike_shows_on_a_channel_that_is_otherwise_constant(ax):
    values = np.zeros((100, 1))
    values[20] = 1
    image = plots.plot_heat_map(long_result(values), ax).images[0]
    assert (image.to_rgba(image.get_array())[0, 20] != image.to_rgba(image.get_array())[0, 21]).any()


def test_bars_cover_every_span_and_stay_few():
    starts = np.sort(np.random.default_rng(3).integers(0, 100_000, 10_000))
    left, width = np.transpose(style.bars(pd.DataFrame({"start": starts, "stop": starts + 1}), pd.RangeIndex(100_000)))
    assert len(left) <= style.PLOT_COLUMNS
    assert (starts < (left + width)[np.searchsorted(left, starts, side="right") - 1]).all()


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(50, 60), nx.random_labeled_tree(150, seed=1)], ids=["mesh", "tree"])
def test_layout_keeps_neighbours_near(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    tables = grid_tables(len(graph), graph.edges)
    points = bus_positions(tables["buses"], tables["branches"])
    lengths = np.linalg.norm(np.diff(points[np.array(graph.edges)], axis=1), axis=2)
    assert lengths.max() < pdist(points[:1000]).mean() / 3
    assert pdist(points).min() > 0


@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_layout_parts_islands(count):
    tables = grid_tables(count, [(0, 1), (2, 3)][: count // 3], np.zeros((count, 2)))
    points = bus_positions(tables["buses"], tables["branches"])
    assert np.isfinite(points).all() and len(np.unique(points.round(2), axis=0)) == count


def test_a_bus_without_geodata_joins_its_neighbour():
    tables = grid_tables(3, [(0, 1), (1, 2)], [(0, 0), (5, 1), (np.nan, np.nan)])
    assert bus_positions(tables["buses"], tables["branches"]).tolist() == [[0, 0], [5, 1], [5, 1]]


def test_mistakes_name_their_remedy(mixed, ax):
    with pytest.raises(InputError, match="'z'"):
        plots.plot_score(mixed, "zz", ax)
    with pytest.raises(InputError, match="no detection 9"):
        plots.plot_close_up(mixed, 9, ax=ax)
    with pytest.raises(plots.NothingToPlot, match="no grid"):
        plots.plot_grid(result_of(readings()), ax=ax)


def test_switches_are_drawn_as_the_model_the_statuses_and_the_audit_have_them(ax):
    bus = pd.DataFrame({"name": "", "vn_kv": 20.0, "geo": [{"coordinates": [10 * x, x % 2]} for x in range(7)]})
    line = pd.DataFrame({"from_bus": range(5), "to_bus": range(1, 6), "in_service": [True] * 4 + [False]})
    switch = {"bus": [0, 2, 2, 3, 5], "element": [0, 1, 2, 3, 6], "et": list("llllb"), "closed": [0, 0, 1, 1, 0]}
    result = result_of(np.ones((60, 2)), {}, channels=["bus.0.vm_pu", "switch.0.closed"])
    result.tables |= layout_tables(
        describe_grid(f_hz=50, sn_mva=1, bus=bus, line=line, switch=pd.DataFrame(switch)), {}
    )
    audit = {"problem": "status", "element": ["switch.2.closed|switch.3.closed"], "estimate": 0.0, "evidence": 9}
    result.tables["wls.audit"] = pd.DataFrame(audit)
    plots.plot_grid(result, ax=ax)
    # Each open switch near its own bus, and the idle line and the coupler halfway.
    assert sorted(lines(ax)["open"][:, 0]) == [18, 22, 45, 55]
    starts = {one.get_linestyle(): list(one.get_xdata()[::3]) for one in ax.lines[:2]}
    assert starts == {"-": [0, 30], "--": [10, 20, 40, 50]}
