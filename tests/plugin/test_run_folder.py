import csv
import errno
import json

import numpy as np
import pandas as pd
import pytest
from toys import ZScore, watch

from gridsentry import Finding, InputError, Result, Sentry

AWKWARD = ["=1+1", "'-2", "NA", '../ü, "x"']


class Blaming(ZScore):
    def explain(self, episode):
        return Finding(AWKWARD[episode.start // 20 % 4], channels=("@a",))

    def tables(self, scores):
        return {"own": pd.DataFrame({"x": [1.0]})}


def a_result(zone=None):
    rows = np.random.default_rng(0).normal(size=(200, 4))
    rows[120::20] += 50
    sentry = Sentry({"../=m": Blaming()}, AWKWARD, baseline_steps=100)
    for step, time in enumerate(pd.date_range("2024-10-27", periods=200, freq="min", tz=zone)):
        sentry.update(step, rows[step], time)
    return sentry.result(pd.DataFrame({"start": [120, 140], "stop": [121, None], "element": ["NA", "007"]}))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_saved_result_loads_whole_and_its_text_stays_text(tmp_path, zone):
    result = a_result(zone)
    loaded = Result.load(result.save(tmp_path / "run", report=False))
    for table in ("detections", "truth", "scores", "measurements"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table), check_index_type=False)
    assert loaded.summary == result.summary
    assert loaded.tables.keys() == result.tables.keys()
    assert names(tmp_path) == ["run"]
    with open(tmp_path / "run/detections.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 4
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@", "+", "-"))]
    assert rows[0]["time"].startswith("2024-10-27T02:00:00")
    assert "<table" in loaded._repr_html_()


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(tmp_path):
    result = a_result()
    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        result.save(tmp_path, report=False)
    result.save(tmp_path, overwrite=True, report=False)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert "report.html" not in names(tmp_path)


def test_a_users_own_files_are_never_in_the_way_unnoticed(tmp_path):
    (tmp_path / "truth.csv").write_text("mine")
    with pytest.raises(InputError, match=r"truth\.csv"):
        a_result().save(tmp_path, report=False)
    with pytest.raises(InputError, match="is a file"):
        a_result().save(tmp_path / "truth.csv" / "run", overwrite=True, report=False)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_run_and_no_new_one(tmp_path, monkeypatch, failure):
    def fail(*arguments, **options):
        raise failure

    result = a_result()
    result.save(tmp_path / "old", report=False)
    before = names(tmp_path / "old")
    monkeypatch.setattr(pd.DataFrame, "to_parquet", fail)
    for folder in ("old", "new"):
        with pytest.raises(type(failure)):
            result.save(tmp_path / folder, overwrite=True, report=False)
    assert (names(tmp_path), names(tmp_path / "old")) == (["old"], before)
    assert Result.load(tmp_path / "old").summary == result.summary


def test_a_folder_that_is_not_a_whole_run_is_refused(tmp_path):
    result = a_result()
    result.save(tmp_path, report=False)
    (tmp_path / "scores.parquet").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        Result.load(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Result.load(tmp_path)
    (tmp_path / "summary.json").unlink()
    with pytest.raises(InputError, match="no finished run"):
        Result.load(tmp_path)


def test_any_names_of_monitors_give_files_that_suit_every_system(tmp_path):
    names = ["变" * 29, "变" * 300 + "1", "变" * 300 + "2", "x" * 300, "Grid", "grid", "GRID", "con", "é", "e\u0301"]
    result = watch({name: Blaming() for name in names}, np.zeros((10, 1)), baseline_steps=10).result()
    for number, name in enumerate(names):
        result.tables[f"{name}.own"]["x"] = number
    loaded = Result.load(result.save(tmp_path, report=False))
    assert [loaded.tables[f"{name}.own"]["x"].item() for name in names] == list(range(len(names)))
    files = {path.name.lower() for path in (tmp_path / "tables").iterdir()}
    assert len(files) == len(names)
    assert all(name.isascii() and len(name) < 80 and not name.startswith("con.") for name in files)


def test_a_table_that_parquet_cannot_hold_is_saved_as_text(tmp_path):
    result = a_result()
    result.tables |= {"mixed": pd.DataFrame({"x": [1, "a", None]}), "twice": pd.DataFrame([[1, 2]], columns=["x", "x"])}
    tables = Result.load(result.save(tmp_path, report=False)).tables
    assert tables["mixed"]["x"].tolist() == ["1", "a", None]
    assert tables["twice"].to_numpy().tolist() == [["1", "2"]]


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_the_data_are_saved_before_the_report(tmp_path, monkeypatch, failure):
    def fail(result):
        raise failure

    monkeypatch.setattr("gridsentry.report.report_html", fail)
    with pytest.raises(failure):
        a_result().save(tmp_path / "run")
    assert Result.load(tmp_path / "run").summary["steps"] == 200


def test_mixed_labels_and_an_infinite_parameter_are_saved(tmp_path):
    class Unbounded(ZScore):
        def __init__(self, limit=np.inf):
            self.limit = limit

    sentry = Sentry([Unbounded()], ["a"])
    for step, label in enumerate([1, "two"]):
        sentry.update(step, [0.0], label)
    sentry.result().save(tmp_path, report=False)
    assert Result.load(tmp_path).time.tolist() == ["1", "two"]
    assert "Infinity" not in (tmp_path / "summary.json").read_text()
