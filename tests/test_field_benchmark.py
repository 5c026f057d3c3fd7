"""The yardstick itself: it must fail a monitor that is deaf or latches, and its draws must be sound."""

import numpy as np
import pytest
from toys import ZScore

from benchmarks.commands import measure
from benchmarks.field import families, table
from benchmarks.field.stream import Setting


class Deaf(ZScore):
    alarm_rule = np.inf


class Latching(ZScore):
    alarm_rule = 8.0

    def ended(self, episode):
        return False


@pytest.mark.parametrize(("monitor", "mistake"), [(Deaf, "an event was missed"), (Latching, "a stop is off")])
def test_a_bad_monitor_is_wrong_in_every_draw(monitor, mistake):
    runs = [(stream, stream.watch(monitor())) for stream in families.draws(families.fault_persists, 5, 3)]
    assert mistake in {families.mistake(*run) for run in runs}
    assert table.line(Setting("row", list, families.share_right), "bad", runs).endswith("| right in 0 of 3 |")


def test_a_command_is_measured_without_the_process_that_starts_it():
    usage = measure("list", 1)
    assert usage.cpu_seconds > 0 and 5 < usage.peak_mib < 100


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_draw_follows_its_seed_and_has_its_events_after_the_baseline(family):
    (stream,), (again,), (other,) = (families.draws(family, seed, 1) for seed in (1, 1, 2))
    assert stream.readings.equals(again.readings) and not stream.readings.equals(other.readings)
    assert stream.truth["start"].isin(stream.readings.index[stream.baseline_steps :]).all()
