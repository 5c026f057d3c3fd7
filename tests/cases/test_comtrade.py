"""COMTRADE records of waves whose phasors are known."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from gridsentry.base.errors import InputError
from gridsentry.cases import replay
from gridsentry.cases.tables import read_table

START = pd.Timestamp("2024-03-13 14:05:00.013")
# Name, RMS value, degrees and skew in microseconds.
WAVES = [("UA", 63.5, 10, 0), ("UB", 63.5, -110, 50), ("UC", 63.5, 130, 0), ("IA", 0.8, -15, 0), ("IB", 0.8, -135, 0)]
TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}


def write(
    path,
    rates=((1000, 600),),
    *,
    form="ASCII",
    hertz=50,
    nominal=50,
    fault=None,
    noise=0,
    year="1999",
    seed=0,
    opens=np.inf,
):
    """The five waves with harmonics, a dead current, a battery and a trip. The trigger follows the fault by 15 ms."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(np.concatenate([np.full(count, 1 / rate) for rate, count in rates])) - 1 / rates[0][0]
    since = times - (np.inf if fault is None else fault)
    lines, columns = [], []
    for name, size, degrees, skew in WAVES:
        phase = 2 * np.pi * hertz * (times + 0.013 + skew * 1e-6) + np.radians(degrees)
        wave = np.cos(phase) * np.where(since >= 0, {"UA": 0.6, "IA": 8}.get(name, 1), 1)
        wave += 0.03 * np.cos(3 * phase) + 0.02 * np.cos(5 * phase)
        wave = wave * (name[0] == "U" or times < opens) + noise * rng.standard_normal(len(times))
        columns.append(np.sqrt(2) * wave * 2500)
        lines.append(f"{name},,,V,{size / 2500},0,{skew},-32767,32767" + ",2000,2,s" * (year != "1991"))
    columns += [rng.integers(-1, 2, len(times)), np.full(len(times), 1100)]
    lines += ["IN,,,A,0.001,0,0,-32767,32767,1,1,P", "BATTERY,,,V,0.1,0,0,-32767,32767,1,1,P"]
    counts, trip = np.rint(columns).T.astype(int), (since > 0.03).astype(int)
    stamps = [START, START + pd.Timedelta(seconds=0 if fault is None else fault + 0.015)]
    configuration = [
        "Bay 1,relay" + f",{year}" * (year != "1991"),
        "8,7A,1D",
        *(f"{number},{line}" for number, line in enumerate(lines, 1)),
        "1,TRIP,,,0",
        nominal,
        len(rates),
        *(f"{rate},{end}" for (rate, _), end in zip(rates, np.cumsum([count for _, count in rates]), strict=True)),
        *(f"{stamp:{'%m/%d/%y' if year == '1991' else '%d/%m/%Y'},%H:%M:%S.%f}" for stamp in stamps),
        form,
        1,
    ]
    text = "".join(f"{line}\r\n" for line in configuration).encode()
    numbers = np.column_stack([np.arange(1, len(times) + 1), np.rint(times * 1e6)]).astype(int)
    if form == "ASCII":
        rows = np.column_stack([numbers, counts, trip]).tolist()
        data = "".join(",".join(f"{value:6}" for value in row) + "\r\n" for row in rows).encode() + b"\x1a"
    else:
        parts = numbers.astype("<u4"), counts.astype(TYPES[form], order="C"), trip[:, None].astype("<u2")
        data = np.hstack([part.view("u1") for part in parts]).tobytes()
    if path.suffix.lower() == ".cff":
        mark = f"--- file type: HDR ---\r\nnotes\r\n--- file type: DAT {form}: {len(data)} ---\r\n".encode()
        path.write_bytes(b"\xef\xbb\xbf--- file type: CFG ---\r\n" + text + mark + data)
    else:
        path.write_bytes(text)
        path.with_suffix(".DAT" if path.suffix.isupper() else ".dat").write_bytes(data)
    return path


def worst_error(table, hertz=50, nominal=50, ratio=1000):
    """The largest total vector error, as a share of the phasor."""
    middles = (table.time - START.floor("s")).dt.total_seconds().to_numpy() - 0.5 / nominal
    errors = []
    for name, size, degrees, _ in WAVES:
        magnitude, angle = (table.values[f"Bay 1.{name}.{end}"].to_numpy() for end in ("magnitude", "angle_deg"))
        true = ratio * size * np.exp(1j * np.radians(degrees + 360 * (hertz - nominal) * middles))
        errors.append(np.abs(magnitude * np.exp(1j * np.radians(angle)) / true - 1))
    return np.max(errors)


@pytest.mark.parametrize("name", ["a.cfg", "A.CFG", "a.cff", "a.CFF"])
@pytest.mark.parametrize("form", ["ASCII", *TYPES])
def test_every_form_gives_the_primary_phasors(tmp_path, name, form):
    table = read_table(write(tmp_path / name, form=form, year="2013"))
    assert worst_error(table) < 3e-4
    assert table.time.iloc[0] == pd.Timestamp("2024-03-13 14:05:00.040") and len(table.time) == 29
    assert table.values["Bay 1.BATTERY.mean"].to_numpy() == pytest.approx(110)
    assert table.left_out == {"Bay 1.IN.angle_deg": "no values", "Bay 1.TRIP.bit": "true/false"}


@pytest.mark.parametrize(
    ("rates", "hertz", "nominal"),
    [
        (((1000, 700),), 60, 60),
        (((4000, 2400),), 48.5, 50),
        (((1111, 700),), 61.3, 60),
        (((4800, 1001), (1000, 200), (2500, 500)), 49.7, 50),
        (((1000, 2000),), 16.7, 16.7),
    ],
)
def test_any_rates_and_frequency_give_the_true_phasors(tmp_path, rates, hertz, nominal):
    table = read_table(write(tmp_path / "a.cfg", rates, form="BINARY", hertz=hertz, nominal=nominal))
    assert worst_error(table, hertz, nominal) < 1e-3


def test_a_record_of_1991_has_its_century_and_no_gap_at_minus_one(tmp_path):
    table = read_table(write(tmp_path / "a.cfg", form="BINARY", year="1991"))
    assert worst_error(table, ratio=1) < 3e-4 and table.values.notna().all(axis=None)


def test_stamps_serve_where_no_rate_is_given(tmp_path):
    path = write(tmp_path / "a.cfg")
    path.write_bytes(path.read_bytes().replace(b"\n1\r\n1000,600", b"\n0\r\n0,600"))
    assert worst_error(read_table(path)) < 3e-4


def test_a_missing_sample_costs_its_cycle_and_a_cut_file_its_end(tmp_path):
    path = write(tmp_path / "a.cfg")
    rows = [line.split(",") for line in path.with_suffix(".dat").read_text().splitlines()[:500]]
    rows[100][2], rows[300][2], rows[-1] = " 99999", "", rows[-1][:4]
    path.with_suffix(".dat").write_text("\n".join(map(",".join, rows)))
    table = read_table(path)
    assert table.values.isna().sum()[lambda gaps: gaps > 0].to_dict() == {
        "Bay 1.UA.magnitude": 2,
        "Bay 1.UA.angle_deg": 2,
    }
    assert "The record ends after 499 of its 600 samples." in table.notes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"-32767,32767", b","),
        (b"1,1,P", b",,"),
        (b"\r\n", b",\r\r\n"),
        (b"\r\n", b"\r"),
        (b"ASCII\r\n1\r\n", b"ASCII\r\n1\r\n+1,+1\r\n\x1a"),
        (b",", b" , "),
    ],
)
def test_a_configuration_as_relays_write_it_gives_the_same_table(tmp_path, old, new):
    path = write(tmp_path / "a.cfg", year="2013")
    clean = read_table(path)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert read_table(path).values.equals(clean.values) and read_table(path).time.equals(clean.time)


@pytest.mark.parametrize("form", ["ASCII", *TYPES])
def test_samples_beyond_those_announced_are_mentioned(tmp_path, form):
    path = write(tmp_path / "a.cfg", form=form)
    path.write_bytes(path.read_bytes().replace(b"1000,600", b"1000,450"))
    assert "The configuration announces 450 samples. 150 more are left out." in read_table(path).notes


def test_a_slow_record_is_taken_as_it_is(tmp_path):
    table = read_table(write(tmp_path / "a.cfg", ((30, 40),)))
    assert len(table.values) == 40 and table.names[0] == "Bay 1.UA"


@pytest.mark.parametrize(("fault", "hertz"), [(0.067, 50), (0.1, 49.9), (0.205, 50.2), (0.5, 49.95)])
def test_the_fault_is_found_however_few_cycles_precede_it(tmp_path, fault, hertz):
    path = write(tmp_path / "a.cfg", ((1000, int(1000 * fault) + 700),), fault=fault, hertz=hertz, noise=2e-3)
    first = replay(path).detections.iloc[0]
    assert 0 < (first["time"] - START).total_seconds() - fault <= 0.021
    assert first["element"].startswith(("Bay 1.IA", "Bay 1.UA"))


@pytest.mark.parametrize("fault", [0.06, 0.1, 0.5])
def test_the_currents_of_a_tripped_line_are_no_lost_meters(tmp_path, fault):
    result = replay(write(tmp_path / "a.cfg", ((2000, 2000),), fault=fault, noise=0.005, opens=fault + 0.08))
    assert result.measurements["Bay 1.IA.angle_deg"][-10:].isna().all()
    assert len(result.detections) and "bad_data" not in result.detections["diagnosis"].tolist()


def test_a_map_makes_a_status_of_a_bit_and_the_replay_repeats(command, tmp_path):
    write(tmp_path / "a.cff", fault=0.4, noise=2e-3)
    (tmp_path / "map.csv").write_text("tag,channel\nBay 1.UA.magnitude,bus.0.vm_pu\nBay 1.TRIP.bit,switch.0.closed\n")
    assert command("replay", "a.cff", "--map", "map.csv", "--out", "one", "--no-report").exit_code == 0
    assert command("replay", "one/scenario.toml", "--out", "two", "--no-report").exit_code == 0
    assert pd.read_parquet("two/measurements.parquet")["switch.0.closed"].iloc[[0, -1]].tolist() == [0, 1]
    assert json.loads((tmp_path / "two/summary.json").read_text())["baseline_steps"] == 18


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"1000,600", b"1000,99999999999", "Too many rows"),
        (b"8,7A", b"8,7000000000A", "Too many channels"),
        (b"8,7A", b"7,6A", "Cannot read the configuration"),
        (b"ASCII", b"BINARY", "not in time order"),
        (b"ASCII", b"MORSE", "MORSE"),
        (b"\n50\r", b"\n\r", "no line frequency"),
        (b"1000,600", b"1000,9", "shorter than one cycle"),
        (b"Bay", b"B\xe4y", "tables.encoding"),
    ],
)
def test_a_broken_record_is_refused_with_its_cause(tmp_path, old, new, message):
    path = write(tmp_path / "a.cfg")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_table(path)


def test_a_missing_file_or_extra_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "a.cfg")
    path.with_suffix(".dat").unlink()
    with pytest.raises(InputError, match=r"no file of samples .*a\.dat"):
        read_table(path)
    monkeypatch.setitem(sys.modules, "comtrade", None)
    with pytest.raises(InputError, match=r"gridsentry\[live\]"):
        read_table(path)
