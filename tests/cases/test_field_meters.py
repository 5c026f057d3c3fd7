import math

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from toys import grid

from gridsentry import InputError
from gridsentry.cases import load_scenario, run_scenario, sweep
from gridsentry.controllers import Meters, MeterStuck, Observer, simulate

SCENARIO = {"grid": "case9", "steps": 60, "monitors": [], "meters": {"set": "scada", "statuses": ["line.0.in_service"]}}


def run(**overrides):
    return run_scenario(load_scenario(SCENARIO, {f"meters.{key}": value for key, value in overrides.items()}))


def test_monitors_are_told_only_the_stated_noise():
    field, ideal = run(quality="field", resolution="10 dB"), run()
    pd.testing.assert_frame_equal(field.tables["noise"], ideal.tables["noise"])
    assert field.measurements.isna().any(axis=None)
    assert (field.measurements["line.0.in_service"] == 1).all()


def test_a_stored_scenario_gives_the_same_readings(tmp_path):
    first = run(quality="field", noise_tails=math.inf, **{"resolution.bus.3.p_mw": 5, "deadband.vm_pu": 0})
    assert not (first.measurements["bus.3.p_mw"].dropna() % 5).any()
    (tmp_path / "stored.toml").write_text(first.scenario)
    pd.testing.assert_frame_equal(run_scenario(tmp_path / "stored.toml").measurements, first.measurements)


def test_a_saved_net_keeps_its_meters_errors():
    net = grid("case9")
    MeterStuck(net, "bus.4.p_mw", start=20)
    Observer(net, [], Meters("scada", quality="field", noise_tails=math.inf, resolution={"p_mw": 0.1}, lost=0.2))
    readings = []
    for one in (pp.from_json_string(pp.to_json(net)), net):
        simulate(one, range(50))
        readings.append(one.controller["object"].iloc[-1].result().measurements)
    pd.testing.assert_frame_equal(*readings)
    assert np.mean(readings[0].isna()) == pytest.approx(0.2, abs=0.03)
    assert readings[0]["bus.4.p_mw"][20:].nunique() == 1


def test_a_sweep_can_set_gaussian_noise_beside_heavy_tails(tmp_path):
    sweep(SCENARIO, seeds=1, vary={"meters.noise_tails": [3, math.inf]}, out=tmp_path, report=False)
    readings = [pd.read_parquet(path) for path in tmp_path.rglob("measurements.parquet")]
    gaussian = run().measurements
    assert sorted(np.array_equal(one, gaussian) for one in readings) == [False, True]


def test_a_mistake_is_refused_by_its_key():
    with pytest.raises(InputError, match="meters: `noise_tails` must be above 2"):
        run(noise_tails=1)
