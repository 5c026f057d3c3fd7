"""Past a limit, the input is refused before the work that its size would cost; at the limit it is not."""

import numpy as np
import pandas as pd
import pytest

from gridsentry import InputError
from gridsentry.cases import load_grid, run_scenario, runner
from gridsentry.cases.grids import matpower
from gridsentry.cases.grids.matlab import matrices, script
from gridsentry.cases.tables import length, read, read_table
from gridsentry.controllers.engines.opendss import script as dss_script
from gridsentry.simulation import channel_plan
from gridsentry.simulation.meters import Meters

CAMPAIGN = {"duration_steps": 2, "gap_steps": 2, "events": [{"kind": "load_step", "delta_p_mw": 3}]}


@pytest.mark.parametrize(
    ("more", "what"), [({"meters": {"set": ["*"]}}, "readings"), ({"campaign": CAMPAIGN}, "events in the campaign")]
)
def test_a_long_scenario_is_refused_before_its_profile_is_made(more, what, monkeypatch):
    monkeypatch.setattr(runner, "make_profile", None)
    with pytest.raises(InputError, match=f"Too many {what}"):
        run_scenario({"grid": "case9", "steps": 10_000_000} | more)


def test_too_many_channels_get_no_errors(monkeypatch):
    monkeypatch.setattr(channel_plan, "MAX_CHANNELS", 8)
    monkeypatch.setattr(Meters, "default_noise", None)
    with pytest.raises(InputError, match="Too many channels: 9"):
        run_scenario({"grid": "case9", "steps": 50})


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_rows_are_counted_and_a_long_table_may_have_more(name, tmp_path, monkeypatch):
    def rows_read(table):
        text = table.to_csv(index=False).replace("\n", "\r\n\r\n")
        table.to_parquet(tmp_path / name) if name.endswith("parquet") else (tmp_path / name).write_bytes(text.encode())
        return len(read_table(tmp_path / name).values)

    for constant, value in {"HEAD_BYTES": 2000, "HEAD_ROWS": 100, "BLOCK_BYTES": 777}.items():
        monkeypatch.setattr(length, constant, value)
    # Only the count before parsing knows this limit.
    monkeypatch.setattr(read, "MAX_STEPS", 500)
    values = np.random.default_rng(0).normal(size=(501, 2)).round(4)
    wide = pd.DataFrame(values, pd.date_range("2024-01-01", periods=501, freq="min", name="time"), [101, 102])
    assert rows_read(wide.melt(var_name="tag", ignore_index=False).sort_index().reset_index()) == 501
    assert rows_read(wide.add_prefix("U").reset_index()[:500]) == 500
    with pytest.raises(InputError, match=rf"Too many rows in .*{name}: 501"):
        rows_read(wide.add_prefix("U").reset_index())


@pytest.mark.parametrize(
    ("text", "what"),
    [("mpc.bus = [\n" + "1 2 3;\n" * 34 + "];", "one matrix: 102"), ("a = ones(90, 1); b = a + 1; c = b + 1;", "all")],
)
def test_a_matpower_case_holds_only_so_many_numbers(text, what, tmp_path, monkeypatch):
    for module in (matrices, script):
        monkeypatch.setattr(module, "MAX_CASE_NUMBERS", 100)
    (tmp_path / "case.m").write_text(text)
    with pytest.raises(InputError, match=f"Too many numbers in {what}"):
        load_grid(tmp_path / "case.m")


def test_a_feeders_scripts_are_added_up_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(dss_script, "MAX_SCRIPT_BYTES", 1000)
    (tmp_path / "part.dss").write_text("no command\n" * 30)
    (tmp_path / "master.dss").write_text("Redirect part.dss\n" * 3)
    with pytest.raises(InputError, match="Too many bytes"):
        dss_script.read_script(tmp_path / "master.dss")


@pytest.mark.parametrize("piece", [1, 7, 2**20])
def test_a_case_files_numbers_are_counted_before_it_is_followed(piece, tmp_path, monkeypatch):
    (path := tmp_path / "case9.m").write_text("mpc.bus = [1,-2.5\t.5e-3;\r\n+40 5 6.];\n")
    monkeypatch.setattr(matpower, "_PIECE_BYTES", piece)
    monkeypatch.setattr(matpower, "MAX_CASE_NUMBERS", 6)
    with pytest.raises(InputError, match=r"no mpc\.baseMVA"):
        load_grid(path)
    monkeypatch.setattr(matpower, "MAX_CASE_NUMBERS", 5)
    monkeypatch.setattr(matpower, "read_fields", None)
    with pytest.raises(InputError, match="Too many numbers"):
        load_grid(path)
