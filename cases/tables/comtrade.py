"""COMTRADE records (IEEE C37.111), as a table with a magnitude and an angle for each cycle."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats, wrapped
from gridsentry.base.errors import InputError
from gridsentry.base.extras import import_extra
from gridsentry.base.limits import MAX_CHANNELS, MAX_TABLE_ROWS, check_limit
from gridsentry.base.notes import warn
from gridsentry.base.wording import printable
from gridsentry.cases.files import check_file
from gridsentry.cases.foreign_files import is_comtrade
from gridsentry.cases.phasor_names import BIT, distinct
from gridsentry.cases.tables.cells import Cells, check_size
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.phasors import LEAST_SAMPLES, cycles_of
from gridsentry.cases.tables.typed import read_frame
from gridsentry.channels import ANGLE, MAGNITUDE
from gridsentry.settings import BASELINE_STEPS, MIN_BASELINE_STEPS

logger = logging.getLogger(__name__)

_SECTION = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?--- file type: ([a-z]+)[^\n]*\n")
# A relay triggers up to this long after a fault begins.
_TRIGGER_DELAY_CYCLES = 2
_ROWS_PER_CYCLE = (1, 2, 4, 8, 16)
# A step in a direct voltage looks like a wave whose RMS value is 0.45 of the step. A fault's current has 0.7 or more.
_WAVE_SHARE = 0.5
# A phasor within this many times its scatter of zero has no angle.
_ANGLE_SCATTERS = 5


def read_comtrade(path: Path, options: TableOptions) -> Cells:
    """`path` is a .cfg with its .dat beside it, or a .cff."""
    header, text, data = _open(path, options)
    # An absurd scale or rate gives gaps, or times that are refused.
    with np.errstate(all="ignore"):
        times, analogs, statuses, notes = _samples(path, header, text, data)
    names = _names(header)
    analog_names, status_names = names[: header.analog_count], names[header.analog_count :]
    if _has_waves(path, header, times):
        times, columns, rows = _per_cycle(path, header, times, analogs, analog_names, notes)
    else:
        columns, rows = dict(zip(analog_names, analogs.T, strict=True)), np.arange(len(times))
        notes.append("The record is too slow to hold waveforms, so each sample is a row.")
    columns |= {f"{name}.{BIT}": status[rows] != 0 for name, status in zip(status_names, statuses, strict=True)}
    cells = read_frame(pd.DataFrame({"time": _stamps(header, times), **columns}))
    return replace(cells, source=str(path), notes=notes)


def rows_before_fault(sources: Sequence[object], options: TableOptions, time: pd.Series | None) -> int | None:
    """The default baseline of records: the rows that end well before the first trigger, if there are enough."""
    paths = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    if time is None or len(paths) < len(sources) or not all(map(is_comtrade, paths)):
        return None
    headers = [_open(path, options)[0] for path in paths]
    rows = min(int((time <= _stamps(one, np.array([_quiet_seconds(one) + 1e-6]))[0]).sum()) for one in headers)
    if rows < MIN_BASELINE_STEPS and any(_quiet_seconds(one) > 0 for one in headers):
        warn(logger, "Too little is recorded before the trigger to learn from, so the baseline may hold the fault.")
    return min(rows, BASELINE_STEPS) if MIN_BASELINE_STEPS <= rows < len(time) else None


def _library() -> Any:
    return import_extra("comtrade", "live", "A COMTRADE record")


def _open(path: Path, options: TableOptions) -> tuple[Any, str, bytes | None]:
    """The library's configuration, its text, and the samples if they are in the same file."""
    content, data = path.read_bytes(), None
    if path.suffix.lower() == ".cff":
        sections, rest = {}, content
        while (start := _SECTION.search(rest)) and start[1].upper() != b"DAT":
            rest = rest[start.end() :]
            sections[start[1].upper()] = rest[: end.start()] if (end := _SECTION.search(rest)) else rest
        if not start or b"CFG" not in sections:
            raise InputError(f"{path} lacks its CFG or its DAT section. Export the record again.")
        content, data = sections[b"CFG"], rest[start.end() :]
    lines = [line.rstrip(", \t\x1a") for line in re.split(r"\r*\n|\r", content.decode(options.encoding))]
    header = _library().Cfg(ignore_warnings=True)
    with _blaming(path, "configuration"):
        _, analogs, statuses = (int(count) for count in re.findall(r"\d+", lines[1]))
        check_limit(f"channels in {path}", analogs + statuses, MAX_CHANNELS, "Export only those to watch.")
        text = _completed(lines, analogs)
        header.read(text)
        check_size(str(path), header.sample_rates[-1][1], header.analog_count + header.status_count, MAX_TABLE_ROWS)
    return header, text, data


def _completed(lines: list[str], analogs: int) -> str:
    """The configuration with the empty fields filled in that relays leave, and that the library would stumble on."""
    first = lines[0] if "," in lines[0] else f"{lines[0]},"
    # An analog's fields after its multiplier are numbers, down to the last, which is P or S.
    channels = [line.split(",") for line in lines[2 : 2 + analogs]]
    filled = [",".join([*fields[:6], *(field.strip() or "0" for field in fields[6:])]) for fields in channels]
    rest = "\n".join(lines[2 + analogs :]).rstrip()
    rest = re.sub(r"(?m)(, *\d+:\d\d:\d+)$", r"\1.0", rest)
    # The last lines of 2013, on the clock's zone and quality, are not used, and often incomplete.
    rest = re.sub(r"(?ims)^( *(ASCII|BINARY|BINARY32|FLOAT32)\n[^\n]*)\n.*", r"\1", rest)
    return "\n".join([first, lines[1], *filled, rest])


@contextmanager
def _blaming(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, OverflowError, _library().ComtradeError) as error:
        raise InputError(
            f"Cannot read the {part} of the COMTRADE record {path}: {printable(error)[:200]}. Export it again."
        ) from None


def _samples(path: Path, header: Any, text: str, data: bytes | None) -> tuple[Floats, Floats, list[Any], list[str]]:
    """Seconds from the first sample, primary values with a row per sample, each status, and notes."""
    if data is None:
        beside = [path.with_suffix(end) for end in (".dat", ".DAT", ".Dat")]
        samples = next(filter(Path.exists, beside), beside[path.suffix.isupper()])
        check_file(samples, "file of samples")
        data = samples.read_bytes()
    is_text = header.ft.upper() == "ASCII"
    record = _library().Comtrade(ignore_warnings=True, use_numpy_arrays=True, use_double_precision=True)
    with _blaming(path, "samples"):
        if is_text:
            present = len(lines := _tidy_lines(data, 2 + header.analog_count + header.status_count))
        else:
            analog_bytes = header.analog_count * (2 if header.ft.upper() == "BINARY" else 4)
            present = len(data) // (8 + analog_bytes + 2 * math.ceil(header.status_count / 16))
        record.read(text, lines if is_text else data)
    # The library leaves zeros where the file ends early.
    times = np.trim_zeros(record.time[:present], "b")
    if len(times) < 2 or not (np.diff(times) > 0).all():
        raise InputError(f"The samples of {path} are fewer than two, or not in time order. Is the .dat this record's?")
    notes = []
    if len(times) < len(record.time):
        notes.append(f"The record ends after {len(times):,} of its {len(record.time):,} samples.")
    elif present > len(times):
        notes.append(f"The configuration announces {len(times):,} samples. {present - len(times):,} more are left out.")
    analogs = np.empty((len(times), header.analog_count))
    for column, channel, values in zip(analogs.T, header.analog_channels, record.analog, strict=True):
        column[:] = values[: len(times)]
        if header.rev_year == "1991" and not is_text:
            # That year marks a missing sample with -1, which every wave passes through.
            column[np.isnan(column)] = channel.b - channel.a
        if channel.pors.upper() == "S" and channel.primary > 0 and channel.secondary > 0:
            column *= channel.primary / channel.secondary
        column[np.abs(column) > np.finfo(np.float32).max] = np.nan
    return times - times[0] * (not header.timestamp_critical), analogs, record.status, notes


def _tidy_lines(data: bytes, fields: int) -> list[str]:
    """Without padding, empty lines and a last line that was cut off, and with a word for each missing value."""
    lines = data.removeprefix(b"\xef\xbb\xbf").translate(None, b" \t\x1a\0").decode("latin-1").split()
    if lines and lines[-1].count(",") < fields - 1:
        lines.pop()
    for number, line in enumerate(lines):
        if ",," in line or line.endswith(","):
            lines[number] = ",".join(field or "nan" for field in line.split(",")[:fields])
        if lines[number].count(",") != fields - 1:
            raise ValueError(f"sample {number + 1:,} does not have the {fields:,} fields that the .cfg announces")
    return lines


def _names(header: Any) -> list[str]:
    station = printable(header.station_name).strip()
    own = [
        printable(channel.name).strip() or f"{kind} {number}"
        for kind, channels in (("analog", header.analog_channels), ("digital", header.status_channels))
        for number, channel in enumerate(channels, 1)
    ]
    names = [f"{station or 'record'}.{name}" for name in own]
    return distinct(names[: header.analog_count]) + distinct(names[header.analog_count :])


def _has_waves(path: Path, header: Any, times: Floats) -> bool:
    fastest = 1 / np.quantile(np.diff(times), 0.1)
    if not 0 < header.frequency < math.inf:
        if fastest > LEAST_SAMPLES * 50:
            raise InputError(f"{path} gives no line frequency. Write 50 or 60 in the line after its last channel.")
        return False
    return bool(header.analog_count and fastest * 1.001 >= LEAST_SAMPLES * header.frequency)


def _per_cycle(
    path: Path, header: Any, times: Floats, analogs: Floats, names: list[str], notes: list[str]
) -> tuple[Floats, dict[str, Any], Any]:
    """The time at which each row's cycle ends, the columns, and each row's last sample."""
    hertz = header.frequency
    # Cycles count from the top of the second, as a PMU's do. So the rows and angles of two records agree.
    lead = header.start_timestamp.microsecond / 1e6
    times = times + lead

    def ends_of(rows_per_cycle: int, until: float) -> Floats:
        rate = rows_per_cycle * hertz
        first, last = math.ceil(times[0] * rate - 1e-6) + rows_per_cycle, math.floor(until * rate + 1e-6)
        check_size(str(path), last - first, 2 * len(names), MAX_TABLE_ROWS // 10)
        return np.arange(first, last + 1) / rate

    end = 2 * times[-1] - times[-2]
    # The baseline ends before the trigger or, if that leaves none, half way.
    choices = [(until, rows) for until in (_quiet_seconds(header) + lead, (lead + end) / 2) for rows in _ROWS_PER_CYCLE]
    enough = (rows for until, rows in choices if until < end and len(ends_of(rows, until)) >= MIN_BASELINE_STEPS)
    rows_per_cycle = next(enough, _ROWS_PER_CYCLE[-1])
    if not len(ends := ends_of(rows_per_cycle, end)):
        raise InputError(f"{path} is shorter than one cycle of {hertz:g} Hz.")
    phasors, means, scatter = cycles_of(times, analogs, ends, hertz)
    columns = {}
    for name, channel, phasor, mean, noise in zip(
        names, header.analog_channels, phasors.T, means.T, scatter, strict=True
    ):
        size = np.abs(phasor)
        if np.fmax.reduce(size) <= _WAVE_SHARE * np.fmax.reduce(np.abs(mean)):
            columns[f"{name}.mean"] = mean
        else:
            angle = wrapped(np.angle(phasor, deg=True) - 360e-6 * hertz * np.nan_to_num(channel.skew), 360)
            columns[f"{name}.{MAGNITUDE}"] = size
            columns[f"{name}.{ANGLE}"] = np.where(size > _ANGLE_SCATTERS * noise, angle, np.nan)
    notes.append(f"Each row holds the RMS phasors of the {hertz:g} Hz cycle that ends at its time, in primary values.")
    if rows_per_cycle > 1:
        notes.append(f"The baseline has few cycles, so there are {rows_per_cycle} rows a cycle, which overlap.")
    return ends - lead, columns, np.searchsorted(times, ends - 1e-6 / hertz) - 1


def _quiet_seconds(header: Any) -> float:
    """From the first sample to where the fault that triggered the record may begin."""
    trigger = (header.trigger_timestamp - header.start_timestamp).total_seconds()
    if not header.frequency > 0:
        return trigger
    return trigger - min(_TRIGGER_DELAY_CYCLES / header.frequency, trigger / 3)


def _stamps(header: Any, seconds: Floats) -> Any:
    """Dates on the recorder's clock, or plain seconds if it gives no date."""
    start: datetime = header.start_timestamp
    if start.year < 100 and start.date() != datetime.min.date():
        start = start.replace(year=datetime.strptime(f"{start.year:02}", "%y").year)
    if not 1700 <= start.year <= 2200 or np.abs(seconds).max() > 1e9:
        return seconds
    return pd.Timestamp(start) + pd.to_timedelta(np.rint(seconds * 1e9).astype(np.int64))
