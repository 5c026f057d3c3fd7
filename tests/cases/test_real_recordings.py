import pytest

from benchmarks.field import recordings
from benchmarks.field.stream import figures_of, in_alarm
from gridsentry import ScanMonitor

pytestmark = pytest.mark.skipif(not recordings.DATA.is_dir(), reason="The real recordings are not in the repository.")


def watched(streams):
    return [(stream, stream.watch(ScanMonitor())) for stream in streams]


def test_sags_are_found_within_two_rows():
    assert [figures_of(result)["detected"] for _, result in watched(recordings.sags())] == [1] * 10


def test_alarms_on_the_demand_are_at_corrected_values_and_catch_most_gross_errors():
    ((stream, result),) = watched(recordings.demand())
    caught, errors = recordings.gross_errors(stream, result)
    assert caught > errors / 2
    assert figures_of(result)["false_alarms"] < figures_of(result)["detected"] / 2
    assert in_alarm(result).mean() < 1 / 4
