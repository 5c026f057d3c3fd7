"""Replacing results costs no file of the user's, whatever kind of folder it is."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import contents, watch

from gridsentry import InputError, Result
from gridsentry.base.claims import claimed
from gridsentry.results import output_folder as outputs
from gridsentry.results.result import run_facts

FIRST_RELEASE = Path(__file__).parents[1] / "format_1" / "run"
NAMES = ["a.csv", "b.csv", "parts/a.csv", "parts/deep/b.csv"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def save(folder, files, kind="audit", **options):
    with outputs.output_folder(folder, kind, (), **options) as output:
        output.save(run_facts(), lambda new: write(new, files))


@pytest.fixture(scope="module")
def result():
    return watch([], np.zeros((3, 2))).result()


@pytest.fixture(params=["this release", "first release"])
def earlier(request, tmp_path):
    if request.param == "first release":
        return shutil.copytree(FIRST_RELEASE, tmp_path / "out")
    return Result.load(FIRST_RELEASE).save(tmp_path / "out", report=False)


@settings(max_examples=60)
@given(*[st.sets(st.sampled_from(NAMES))] * 3)
def test_a_save_replaces_exactly_our_files_or_changes_nothing(old, mine, new):
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save(folder, dict.fromkeys(old, b"old"))
        write(folder, dict.fromkeys(mine, b"own"))
        before = contents(folder)
        if mine & (old | new):
            with pytest.raises(InputError, match="would be lost"):
                save(folder, dict.fromkeys(new, b"new"), overwrite=True)
            assert contents(folder) == before
        else:
            save(folder, dict.fromkeys(new, b"new"), overwrite=True)
            after = contents(folder)
            assert set(json.loads(after.pop("summary.json"))["files"]) == new
            assert after == dict.fromkeys(mine, b"own") | dict.fromkeys(new, b"new")


def test_overwriting_a_run_leaves_the_users_files_and_none_of_the_old_ones(earlier, result, tmp_path):
    mine = dict.fromkeys(["tables/mine.csv", "tables/mine.parquet", "tables/sub/x", "report.html", "sweep.json"], b"1")
    write(earlier, mine)
    result.save(earlier, overwrite=True, report=False)
    assert contents(earlier) == contents(result.save(tmp_path / "clean", report=False)) | mine


@pytest.mark.parametrize(
    "name", ["truth.csv", "detections.csv", "scores.parquet", "tables/noise.parquet", "summary.json", "report.html"]
)
def test_a_file_that_the_user_has_changed_is_not_replaced(earlier, result, name):
    if name.endswith(".parquet"):
        pd.DataFrame({"mine": [1.0]}).to_parquet(earlier / name)
    elif name.endswith(".csv"):
        text = (earlier / name).read_text()
        (earlier / name).write_text(text + text.splitlines(keepends=True)[-1])
    else:
        (earlier / name).write_text('{"format": 1, "accuracy": 0.9}')
    before = contents(earlier)
    with pytest.raises(InputError, match=f"{name} was not written by gridsentry, or has changed"):
        result.save(earlier, overwrite=True)
    assert contents(earlier) == before


def test_a_scenario_that_the_user_put_beside_a_run_stays(earlier, result):
    result.save(earlier, overwrite=True, report=False)
    old = shutil.copytree(FIRST_RELEASE, earlier.with_name("old"))
    for folder in (earlier, old):
        (folder / "scenario.toml").write_text('grid = "case9"\nsteps = 100\n')
        result.save(folder, overwrite=True, report=False)
        assert (folder / "scenario.toml").exists()
        assert Result.load(folder).scenario is None


def test_a_summary_cannot_have_files_outside_its_folder_removed(tmp_path):
    folder = tmp_path / "out"
    save(folder, {"parts/a.csv": b"same"})
    write(tmp_path, {"elsewhere/a.csv": b"same"})
    summary = json.loads((folder / "summary.json").read_bytes())
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    for name in ("../elsewhere/a.csv", str(tmp_path / "elsewhere/a.csv"), "link/a.csv"):
        (folder / "summary.json").write_text(json.dumps(summary | {"files": {name: summary["files"]["parts/a.csv"]}}))
        with pytest.raises(InputError, match="would be lost"):
            save(folder, {}, overwrite=True)
    assert contents(tmp_path / "elsewhere") == {"a.csv": b"same"}


def test_an_input_is_known_under_any_name_and_kinds_do_not_mix(tmp_path):
    save(tmp_path / "out", {"a.csv": b"1"})
    (tmp_path / "link.csv").symlink_to(tmp_path / "out/a.csv")
    with pytest.raises(InputError, match=r"a\.csv is an input"):
        save(tmp_path / "out", {}, overwrite=True, inputs=[tmp_path / "link.csv"])
    with pytest.raises(InputError, match=r"holds an audit\. Choose another folder for the plan"):
        save(tmp_path / "out", {}, "plan", overwrite=True)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("moves", range(6))
def test_an_exchange_that_stops_at_any_move_is_taken_back(tmp_path, monkeypatch, moves, killed):
    folder, move, made = tmp_path / "out", outputs._move, []
    save(folder, {"a.csv": b"old", "parts/a.csv": b"old"})
    before = contents(folder)

    def failing(source, target):
        made.append(source)
        if len(made) == moves + 1:
            shutil.copytree(folder, tmp_path / "as a kill leaves it")
            raise PermissionError("open in a spreadsheet")
        move(source, target)

    monkeypatch.setattr(outputs, "_move", failing)
    with pytest.raises(PermissionError):
        save(folder, {"a.csv": b"new", "b.csv": b"new"}, overwrite=True)
    if killed:
        folder = tmp_path / "as a kill leaves it"
        with pytest.raises(InputError, match="already holds an audit"):
            save(folder, {})
    assert contents(folder) == before


def test_a_claim_keeps_others_out_and_leaves_nothing(tmp_path, result):
    folder = tmp_path / "new" / "out"
    with claimed(folder, "run"), pytest.raises(InputError, match="Another run is running"):
        result.save(folder, overwrite=True)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="too long"):
        result.save(tmp_path / "new" / ("x" * 300))
    assert not list(tmp_path.iterdir())


def test_fresh_folders_of_one_name_are_numbered(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: save(tmp_path / "runs" / "x", {}, fresh=True), range(4)))
    assert sorted(contents(tmp_path / "runs")) == [f"{name}/summary.json" for name in ("x-2", "x-3", "x-4", "x")]
