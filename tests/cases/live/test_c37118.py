"""IEEE C37.118: frames as tshark reads them, a parser that survives any bytes, and real connections."""

import itertools
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
import tracemalloc
from binascii import crc_hqx
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from gridsentry import ScanMonitor, Sentry
from gridsentry.base.errors import InputError
from gridsentry.cases.live.c37118 import C37118Source, SimulatedPmu, framing
from gridsentry.cases.live.c37118.configuration import (
    Analog,
    Configuration,
    Digital,
    Phasor,
    Station,
    pack_configuration,
    parse_configuration,
)
from gridsentry.cases.live.c37118.framing import Command, Frame, Framer, Kind, pack_frame
from gridsentry.cases.live.c37118.layout import Layout
from gridsentry.cases.live.c37118.session import Session
from gridsentry.cases.live.source import ConnectionLost

SECOND = 1_700_000_000
BITS = tuple(f"BIT {bit}" for bit in range(16))
NORTH = Station("NORTH", 1, (Phasor("V1", 10),), digitals=(Digital(BITS, 0b101),))
SOUTH = replace(NORTH, name="SOUTH", idcode=2, digitals=(), float_phasors=False, float_frequency=False)
PAIR = Configuration((NORTH, SOUTH))
VALUES = np.array([1000, 30, 50.5, 0.25, 1, 0, 2000, -90, 49.9, -0.5])


def announced(configuration, kind=Kind.CFG_2, version=2):
    bodies = pack_configuration(configuration, kind)
    return b"".join(pack_frame(Frame(kind, SECOND, 0, body), 7, version) for body in bodies)


def data(number=0, values=VALUES, statuses=0, configuration=PAIR):
    second, part = divmod(number, 50)
    body = Layout(configuration).encode(np.array(values, float), statuses)
    return pack_frame(Frame(Kind.DATA, SECOND + second, 20_000 * part, body), 7, 2)


def started(configuration=PAIR):
    session = Session(7, counts := Counter())
    assert not list(session.feed(announced(configuration)))
    assert commands(session) == [Command.SEND_CFG_2, Command.START]
    return session, counts


def commands(session):
    sent, session.commands[:] = bytes(session.commands), b""
    return [int.from_bytes(frame.body) for frame in Framer(7, Counter()).feed(sent)]


def numbers_of(arrivals):
    return [(arrival.time_ns - SECOND * 10**9) / 20_000_000 for arrival in arrivals]


def every_format(rng, kind):
    """Sixteen stations, and a data frame of random numbers that is packed without the code under test."""
    stations, body = [], b""
    for number, formats in enumerate(itertools.product((False, True), repeat=4)):
        polar, float_phasors, float_analogs, float_frequency = formats
        shift, scale, offset = (0.25, 0.5, -3) if kind == Kind.CFG_3 else (0, 1, 0)
        phasors = Phasor("VA", 9.15527, shift), Phasor("I 1", 0.45776, 0, is_current=True)
        parts = phasors, (Analog("MW", scale, offset),), (Digital(BITS, 0xFFFF),)
        stations.append(Station(f"Station {number}", number + 1, *parts, *formats, (50, 60)[number % 3 == 0]))
        body += bytes(2)
        for _ in phasors:
            if float_phasors:
                body += struct.pack(">ff", rng.uniform(1, 9e4), rng.uniform(-3, 3) * (1 if polar else 1e4))
            else:
                first = rng.integers(1, 65536) if polar else rng.integers(-32767, 32767)
                body += struct.pack(">Hh" if polar else ">hh", first, rng.integers(-31416, 31416))
        moves = rng.integers(-900, 900, 3)
        body += struct.pack(">ff", *(moves[:2] / 512 + [50, 0])) if float_frequency else struct.pack(">hh", *moves[:2])
        body += struct.pack(">fH" if float_analogs else ">hH", moves[2], rng.integers(65536))
    return Configuration(tuple(stations), 30, 2**24 - 1), body


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark and text2pcap, from Debian's package tshark")
def test_tshark_reads_the_same_values_in_every_format(tmp_path):
    rng, frames, ours, asked = np.random.default_rng(0), [], [], []
    for kind, version in ((Kind.CFG_2, 1), (Kind.CFG_2, 2), (Kind.CFG_3, 2)):
        configuration, body = every_format(rng, kind)
        pair = announced(configuration, kind, version), pack_frame(Frame(0, SECOND, 3_000_000, body), 7, version)
        session = Session(7, Counter(), kind)
        ours += session.feed(b"".join(pair))
        frames += pair
        asked += [session.commands[:18], session.commands[18:]]
        assert Layout(session.configuration).encode(ours[-1].values) == body
    (tmp_path / "frames").write_text("".join(f"0 {frame.hex(' ')}\n" for frame in frames + asked))
    subprocess.run(["text2pcap", "-q", "-T", "4712,50000", "frames", "pcap"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["tshark", "-nr", "pcap", "-O", "synphasor"], cwd=tmp_path, encoding="utf-8")
    assert text.count("[Checksum Status: Good]") == 12 and "Malformed" not in text
    assert re.findall(r"Command: (.*) \(", text)[3:5] == ["data transmission on", "send CFG-3 frame"]
    for arrival, decoded in zip(ours, re.split(r"^Frame \d+:", text, flags=re.M)[2:7:2], strict=True):
        theirs = {}
        for name, block in re.findall(r'Station: "(.*?) *"\n(.*?word #1: \w+)', decoded, re.S):
            for phasor, size, angle in re.findall(r'Phasor #\d: "(.*?) *", +([\d.]+)[VA] ∠ *([-\d.]+)°', block):
                theirs[f"{name}.{phasor}.magnitude"] = float(size)
                theirs[f"{name}.{phasor}.angle_deg"] = (float(angle) + 180) % 360 - 180
            theirs[f"{name}.frequency_hz"] = float(re.search(r"ctual frequency(?: value)?: ([\d.]+)", block)[1])
            theirs[f"{name}.rocof_hz_per_s"] = float(re.search(r"change of frequency: ([-\d.]+)", block)[1])
            theirs[f"{name}.MW"] = float(re.search(r'"MW *", ([-\d.]+)', block)[1])
            theirs |= {f"{name}.BIT {bit}.bit": int(block[-6:], 16) >> bit & 1 for bit in range(16)}
        assert arrival.tags == tuple(theirs) and len(theirs) == 16 * 23
        np.testing.assert_allclose(arrival.values, list(theirs.values()), rtol=0, atol=6e-4)
        milliseconds = float(re.search(r"Fraction of second: ([\d.]+)", decoded)[1])
        assert (arrival.time_ns - SECOND * 10**9) / 1e6 == pytest.approx(milliseconds, abs=1e-3)


def test_frames_come_whole_however_they_are_cut():
    stream, rng = announced(PAIR) + b"".join(map(data, range(20))), np.random.default_rng(0)
    for pieces in (1, 7, 100, len(stream)):
        session = Session(7, counts := Counter())
        cuts = [0, *sorted(rng.choice(len(stream), pieces, replace=False)), len(stream)]
        arrivals = [one for start, stop in itertools.pairwise(cuts) for one in session.feed(stream[start:stop])]
        assert numbers_of(arrivals) == list(range(20)) and not counts
        assert all(arrival.tags is arrivals[0].tags for arrival in arrivals)
        np.testing.assert_allclose(arrivals[-1].values, VALUES, atol=3e-3)


def test_any_damaged_bit_costs_its_own_frame_and_delays_no_other():
    frames = [data(number) for number in range(3)]
    for bit in range(8 * len(frames[1])):
        session, counts = started()
        damaged = (int.from_bytes(frames[1]) ^ 1 << bit).to_bytes(len(frames[1]))
        assert [numbers_of(session.feed(one)) for one in (frames[0], damaged, frames[2])] == [[0], [], [2]]
        assert counts["skipped bytes"] == len(damaged)
        assert counts["bad check words"] == 1 or len(damaged) - 1 - bit // 8 in (0, 1, 4, 5)


def test_every_frame_between_garbage_is_found():
    rng, (session, counts), skipped = np.random.default_rng(1), started(), 0
    for number in range(200):
        garbage = rng.bytes(rng.integers(300)) + data()[: rng.integers(40)] + b"\xaa" * rng.integers(3)
        skipped += len(garbage)
        assert numbers_of(session.feed(garbage + data(number))) == [number]
    assert counts["skipped bytes"] == skipped


@pytest.mark.parametrize(
    ("status", "lost", "cause"),
    [
        *((status, [6, 7, 8, 9], "flagged as bad") for status in (0x8000, 0x4000, 0xFFFF)),
        *((status, [7], "without a true time") for status in (0x2000, 0x1000)),
        (0x0BFF, [], None),
    ],
)
def test_status_flags_spoil_only_their_own_station(status, lost, cause):
    session, counts = started()
    _, arrival = session.feed(data() + data(1, statuses=[0, status]))
    assert np.flatnonzero(np.isnan(arrival.values)).tolist() == lost
    assert counts == ({f"PMU readings {cause}": 1} if cause else {})


def test_absent_values_are_gaps_and_a_dead_phasor_has_no_angle():
    session, counts = started()
    (arrival,) = session.feed(data(values=[0, 5, np.inf, 0, 1, 0, 2000, np.nan, np.nan, 0]))
    assert np.flatnonzero(np.isnan(arrival.values)).tolist() == [1, 2, 6, 7, 8]
    assert counts == {"absent values": 4}


@pytest.mark.parametrize(("before", "after"), [(0, 0x400), (0x400, 0)], ids=["2005", "2011"])
def test_frames_after_a_change_of_scale_wait_for_the_new_configuration(before, after):
    changed = Configuration((NORTH, replace(SOUTH, phasors=(Phasor("V1", 5),))))
    session, counts = started()
    (first,) = session.feed(data(statuses=[0, before]))
    commands(session)
    assert not list(session.feed(b"".join(data(number, VALUES, [0, after], changed) for number in (1, 2))))
    assert commands(session) == [Command.SEND_CFG_2]
    later = list(session.feed(announced(changed) + data(3, VALUES, [0, after], changed)))
    assert numbers_of(later) == [1, 2, 3] and counts == {"changes of configuration": 1}
    assert all(one.values[6] == pytest.approx(2000) and one.tags is first.tags for one in later)


def test_a_frame_of_another_size_brings_the_new_channels():
    session, counts = started()
    alone = Configuration((NORTH,))
    assert not list(session.feed(data(0, VALUES[:6], 0, alone)))
    assert commands(session) == [Command.SEND_CFG_2]
    (arrival,) = session.feed(announced(alone))
    ends = "V1.magnitude", "V1.angle_deg", "frequency_hz", "rocof_hz_per_s", "BIT 0.bit", "BIT 2.bit"
    assert arrival.tags == tuple(f"NORTH.{end}" for end in ends)
    assert not list(session.feed(data(1) + announced(alone)))
    assert counts["frames that do not fit the configuration"] == 1


def test_names_are_printable_and_distinct():
    spare = Phasor("SPARE"), Phasor("SPARE"), Phasor(""), Phasor("V\x1b[2J\0junk")
    stations = Station("A", 4, spare), Station("A", 9), Station("", 3), Station("Zürich", 5)
    (body,) = pack_configuration(Configuration(stations), Kind.CFG_2)
    tags = Layout(parse_configuration(body.replace("ü".encode(), b"\xfcr"), Kind.CFG_2)).tags
    phasors = [f"A 4.{name}.magnitude" for name in ("SPARE", "SPARE #2", "phasor 3", "V [2J")]
    assert list(tags[::2]) == phasors + [f"{name}.frequency_hz" for name in ("A 4", "A 9", "PMU 3", "Zürrich")]


def test_a_frames_time_is_the_same_in_any_time_base():
    for time_base in (1_000_000, 2**24 - 1, 720):
        session, counts = started(replace(PAIR, rate=30, time_base=time_base))
        stamps = (0x2F000000 | int(time_base * 2 / 30), time_base + 1)[: 1 + (time_base < 2**24 - 1)]
        frames = [pack_frame(Frame(0, SECOND, stamp, data()[14:-2]), 7, 1) for stamp in stamps]
        assert [one.time_ns for one in session.feed(b"".join(frames))] == [SECOND * 10**9 + 66_666_667]
        assert counts["bad time stamps"] == len(stamps) - 1


def test_a_cfg_3_in_fragments_is_joined_and_one_with_a_hole_is_not():
    large = Configuration(tuple(replace(NORTH, name=f"{number:0200}") for number in range(400)))
    frames = [pack_frame(Frame(Kind.CFG_3, 0, 0, body), 7, 2) for body in pack_configuration(large, Kind.CFG_3)]
    session = Session(7, counts := Counter(), Kind.CFG_3)
    assert len(frames) == 3 and not list(session.feed(frames[0] + frames[2]))
    assert session.configuration is None and counts == {"bad configurations": 1}
    list(session.feed(b"".join(frames)))
    assert session.configuration == large


def test_no_frame_with_a_good_check_word_breaks_the_parser():
    rng, read = np.random.default_rng(2), 0
    for trial in range(400):
        kind = (Kind.CFG_2, Kind.CFG_3)[trial % 2]
        body = bytearray(pack_configuration(PAIR, kind)[0])
        for place in rng.integers(len(body), size=rng.integers(1, 12)):
            body[place] = rng.choice([0, 255, rng.integers(256)])
        session = Session(7, Counter(), kind)
        list(session.feed(pack_frame(Frame(kind, 0, 0, bytes(body[: rng.choice([999, 999, trial])])), 7, 2)))
        size = Layout(session.configuration).size if session.configuration else trial
        for numbers in (rng.bytes(size), bytes(rng.choice([0, 0x7F, 0x80], size).tolist())):
            for arrival in session.feed(pack_frame(Frame(0, 0, 0, bytes(2) + numbers[2:]), 7, 2)):
                assert len(set(arrival.tags)) == len(arrival.values) and not np.isinf(arrival.values).any()
                read += 1
    assert read > 100


FLOODS = {
    "noise": lambda rng: rng.bytes(60_000),
    "headers of the largest frame": lambda rng: b"\xaa\x01\xff\xff\x00\x07" * 500 + bytes(57_000),
    "headers of any size": lambda rng: b"".join(b"\xaa\x31" + rng.bytes(2) + b"\0\7" + bytes(194) for _ in range(300)),
    "endless fragments": lambda rng, index=itertools.count(1): pack_frame(  # noqa: B008
        Frame(Kind.CFG_3, 0, 0, next(index).to_bytes(2) + bytes(60_000)), 7, 2
    ),
    "data without a configuration": lambda rng: pack_frame(Frame(0, 0, 0, bytes(60_000)), 7, 2),
    "huge counts": lambda rng: pack_frame(Frame(Kind.CFG_3, 0, 0, bytes(2) + b"\xff" * 60_000), 7, 2),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_no_flood_takes_more_than_linear_work_or_bounded_memory(flood, monkeypatch):
    monkeypatch.setattr("gridsentry.cases.live.c37118.session.MAX_HELD_BYTES", 2**18)
    monkeypatch.setattr("gridsentry.cases.live.c37118.configuration.MAX_CONFIGURATION_BYTES", 2**18)
    rng, checked = np.random.default_rng(3), []
    chunks = [FLOODS[flood](rng) for _ in range(40)]
    monkeypatch.setattr(framing, "crc_hqx", lambda part, start: checked.append(len(part)) or crc_hqx(part, start))
    session = Session(7, Counter(), Kind.CFG_3)
    tracemalloc.start()
    try:
        assert not [arrival for chunk in chunks for arrival in session.feed(chunk)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**20 and sum(checked) < 6 * sum(map(len, chunks))
    assert numbers_of(session.feed(announced(PAIR, Kind.CFG_3) + data(5))) == [5]


@contextmanager
def peer(sends, hang_up=False):
    """A server on the loopback address that sends these bytes once it is spoken to."""

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(99)
            connection.sendall(sends)
            while connection.recv(99) and not hang_up:
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield C37118Source(f"c37118://127.0.0.1:{listener.getsockname()[1]}/7?timeout=0.3")
        thread.join()


@pytest.mark.parametrize(
    ("sends", "hang_up", "error", "message"),
    [
        (announced(PAIR) + data(), True, ConnectionLost, "closed the connection"),
        (announced(PAIR) + data(), False, ConnectionLost, "sent no readings for 0.3 s"),
        (announced(PAIR) + data() + data(1, statuses=0x400), False, ConnectionLost, "did not send the new one"),
        (b"HTTP/1.1 400 Bad Request", False, ConnectionLost, "no configuration: check the port"),
        (pack_frame(Frame(Kind.CFG_2, 0, 0, b"short"), 7, 1), False, ConnectionLost, "configuration ends before"),
        (pack_frame(Frame(0, 0, 0, b""), 12, 1), False, InputError, "IDCODE 12, not 7"),
    ],
    ids=range(6),
)
def test_a_lost_peer_is_named_with_its_cause(sends, hang_up, error, message):
    with peer(sends, hang_up) as source, pytest.raises(error, match=message):
        list(source.arrivals())


def test_a_slow_reader_is_no_silent_peer_and_close_ends_the_readings():
    with SimulatedPmu() as server:
        source = C37118Source(f"{server.url}?timeout=0.4&config=3")
        arrivals = source.arrivals()
        times = [next(arrivals).time_ns]
        time.sleep(0.5)
        threading.Timer(0.2, source.close).start()
        times += [arrival.time_ns for arrival in arrivals]
    assert len(times) > 10 and set(np.diff(times)) == {20_000_000}
    with pytest.raises(ConnectionLost, match="refused"):
        next(C37118Source(server.url).arrivals())


def test_a_stream_too_large_for_a_cfg_2_is_read_with_its_cfg_3():
    with SimulatedPmu(1000, paced=False, frames=1) as server:
        assert len(next(C37118Source(f"{server.url}?timeout=1").arrivals()).tags) == 6000


def test_scan_finds_the_simulated_sag_while_the_angles_turn():
    with SimulatedPmu(rate=10, sagging=range(600, 620).__contains__, paced=False, frames=700) as server:
        arrivals = list(itertools.islice(C37118Source(server.url).arrivals(), 700))
    sentry = Sentry([ScanMonitor()], arrivals[0].tags, baseline_steps=300, alarm_budget_per_1000=0.01)
    for step, arrival in enumerate(arrivals):
        sentry.update(step, arrival.values)
    (found,) = sentry.result().detections.itertuples()
    assert found.start == 600 and found.element.startswith("STATION 3.")


@pytest.mark.parametrize(
    "rest", ["", "h", "h/x", "h/65536", "h:x/1", "h:0/1", "a b/1", "[::1/1", "me@h/1", "h/1?config=1", "h/1?timeout=0"]
)
def test_a_bad_address_is_refused(rest):
    with pytest.raises(InputError):
        C37118Source(f"c37118://{rest}")


def test_a_source_has_one_name_however_it_is_written():
    assert C37118Source("C37118://LocalHost/07/?config=3").name == "c37118://localhost:4712/7"
