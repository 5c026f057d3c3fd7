"""Limits of size. Each is set above what users bring; past one, the input is refused before any work."""

from gridsentry.base.errors import InputError

MAX_STEPS = 10_000_000
MAX_CHANNELS = 200_000
# Readings held in memory at once (steps times channels): 8 GB as float64.
MAX_READINGS = 1_000_000_000
# A long table has a row per reading.
MAX_TABLE_ROWS = 100_000_000
MAX_EVENTS = 10_000
MAX_TOGETHER = 100
MAX_MONITORS = 100
MAX_RUNS = 1_000_000
MAX_SCENARIO_BYTES = 16 * 2**20
MAX_FILE_BYTES = 4 * 2**30
# Written in a MATPOWER case or held in one of its matrices, and in all the arithmetic of its file.
MAX_CASE_NUMBERS = 20_000_000
MAX_CASE_ARITHMETIC = 200_000_000
# The scripts of an OpenDSS feeder, each counted as often as it is read, and how deep they may redirect.
MAX_SCRIPT_BYTES, MAX_SCRIPT_FILES, MAX_SCRIPT_DEPTH = 256 * 2**20, 10_000, 50
# A plan holds the signature of each event in each meter that it may choose: 1.6 GB.
MAX_SIGNATURE_NUMBERS, MAX_ADDED_METERS = 400_000_000, 200
# The relative error of a grid model's impedances. Past this a model says nothing.
MAX_MODEL_ERROR = 0.5


def check_limit(what: str, size: int, limit: int, remedy: str) -> None:
    """Refuse `size` things of a kind where `limit` are allowed."""
    if size > limit:
        raise InputError(f"Too many {what}: {size:,}, and the limit is {limit:,}. {remedy}")
