"""MQTT: what messages mean, and a real mosquitto on the loopback address."""

import getpass
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import pytest

from gridsentry.base.errors import InputError
from gridsentry.cases.live import messages, mqtt
from gridsentry.cases.live.broker import Broker
from gridsentry.cases.live.messages import MessageReader
from gridsentry.cases.live.mqtt import MqttPublisher, MqttSource
from gridsentry.cases.live.source import ConnectionLost

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
needs_broker = pytest.mark.skipif(not MOSQUITTO, reason="needs the broker mosquitto, from Debian's package mosquitto")
NAN, NOON = float("nan"), 1_710_331_200 * 10**9
PASSWORD = "s3cret/:?@ü"


@pytest.mark.parametrize(
    ("payload", "time_ns", "readings"),
    [
        (b" +1.5\n\0", None, {"tag": 1.5}),
        (b'"2"', None, {"tag": 2}),
        (b"true", None, {"tag": 1}),
        (b"null", None, {"tag": NAN}),
        (b"1e999", None, {"tag": NAN}),
        (b'{"Value": 3, "unit": "kV", "seq": 9, "Time": "2024-03-13T13:00:00+01:00"}', NOON, {"tag": 3}),
        (b'{"value": 3, "quality": "Bad_Timeout", "ts": 1710331200000}', NOON, {"tag": NAN}),
        (
            b'\xef\xbb\xbf{"time": 1710331200.02, "a": 1, "b": null, "c": "x"}',
            NOON + 2 * 10**7,
            {"p/a": 1, "p/b": NAN},
        ),
        (b'{"timestamp": "2024-03-13 12:00", "m": {"u": {"value": 2}, "i": "4"}}', NOON, {"p/m.u": 2, "p/m.i": 4}),
        (b'{"time": "1710331200000000001", "a\\u001b": 1' + b"0" * 400 + b"}", NOON + 1, {"p/a": NAN}),
    ],
    ids=range(10),
)
def test_a_message_gives_its_readings(payload, time_ns, readings):
    reader = MessageReader(counts := Counter())
    arrival = reader.read(payload, "tag", "p/")
    assert (arrival.time_ns, arrival.tags, counts) == (time_ns, tuple(readings), {})
    np.testing.assert_array_equal(arrival.values, list(readings.values()))
    assert reader.read(payload, "tag", "p/").tags is arrival.tags


UNUSABLE = {
    "malformed messages": [
        b"",
        b'{"a": 1',
        b"\xff\xfe\xfd",
        b"1,5",
        b"[" * 100_000,
        b'{"a":' * 900 + b"1" + b"}" * 899,
    ],
    "messages without a number": [b"{}", b"[1, 2]", b'"online"', b'{"time": 5}'],
    "bad time stamps": [
        json.dumps({"a": 1, "time": stamp}).encode() for stamp in ("noon", -1, 1e30, NAN, True, [1], "0001-01-01")
    ],
    "oversized messages": [b" " * 2**22 + b"1", json.dumps({"k" * 10**5: dict.fromkeys(range(99), 1)}).encode()],
    "alerts among the readings": [b'{"status": "opened", "monitor": "scan", "id": 1}'],
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_message_is_counted(cause):
    reader = MessageReader(counts := Counter())
    assert not any(reader.read(payload, "tag", "") for payload in UNUSABLE[cause])
    assert counts == {cause: len(UNUSABLE[cause])}


def test_ever_new_tags_are_forgotten(monkeypatch):
    monkeypatch.setattr(messages, "_KEPT_CHARACTERS", 1000)
    reader = MessageReader(Counter())
    first, *_ = [reader.read(b"1", f"tag {number}", "").tags for number in range(100)]
    assert reader.read(b"1", "tag 0", "").tags is not first


@pytest.mark.parametrize("kind", [MqttSource, MqttPublisher])
@pytest.mark.parametrize(
    "url",
    [
        *(f"mqtt://me:{secret}@localhost/t" for secret in ("hunter2", "hunter2/x", "a@hunter2", "hunter2?#")),
        "mqtt://localhost/t?Password=hunter2",
        "mqtt://me%3Ahunter2@localhost/t",
        "mqtt://me:hunter2/t",
        "mqtt:me:hunter2@localhost/t",
    ],
)
def test_an_address_with_a_password_is_refused_without_repeating_it(kind, url):
    with pytest.raises(InputError) as refusal:
        kind(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "url", "message"),
    [
        (MqttSource, "mqtt://localhost", "no topic"),
        (MqttSource, "mqtt://localhost/a/#/b", "must come last"),
        (MqttSource, "mqtt://localhost/a%00", "control character"),
        (MqttSource, "mqtt://localhost/a?cafile=x", "mqtts://"),
        (MqttSource, "mqtts://localhost/a?cafile=absent.pem", "absent.pem for TLS: No such file"),
        (MqttSource, "mqtts://localhost/a?insecure=1", "Unknown option"),
        (MqttPublisher, "mqtt://localhost/a/+", "one topic"),
    ],
)
def test_a_bad_address_is_refused(kind, url, message):
    with pytest.raises(InputError, match=message):
        kind(url)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "paho.mqtt.client", None)
    with pytest.raises(InputError, match=r'pip install "gridsentry\[live\]"'):
        MqttSource("mqtt://localhost/t")


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.peer, self._file = f"127.0.0.1:{self.port}", folder / "mosquitto.conf"
        self._file.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def __enter__(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._file], stderr=subprocess.PIPE, text=True)
        assert any("running" in line for line in self.process.stderr)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


def send(url, *sent, retain=False):
    broker = Broker(url, ("GRIDSENTRY_MQTT_PASSWORD",))
    with broker.connection() as client:
        for topic, payload in sent:
            broker.wait(client, client.publish(topic, payload, 1, retain).is_published)


@contextmanager
def listening(url):
    """The source, and a function that gives what it read next, or the error that ended it."""
    source, got = MqttSource(url), queue.Queue()

    def read():
        try:
            for arrival in source.arrivals():
                got.put(arrival)
        except ConnectionLost as error:
            got.put(error)

    # The retained message shows when the subscription stands.
    send(url, (url.partition("?")[0].split("/", 3)[3].replace("#", "old"), "0"), retain=True)
    (thread := threading.Thread(target=read, daemon=True)).start()
    deadline = time.monotonic() + 10
    while not source.counts and time.monotonic() < deadline:
        time.sleep(0.005)
    yield source, lambda: got.get(timeout=20)
    source.close()
    thread.join(5)
    assert not thread.is_alive()


@needs_broker
def test_scans_and_single_tags_come_through_a_broker(tmp_path):
    with Mosquitto(tmp_path) as broker, listening(url := f"mqtt://{broker.peer}/grid/#") as (source, take):
        scan = json.dumps({"time": NOON, "a": 1, "b": 2})
        send(url, ("grid", scan), ("grid/x", "?"), ("grid/x", bytes(2**22 + 1)), ("other", "5"))
        send(url, ("grid/bus.3.vm_pu", "1.02"), ("grid/bay 1", scan))
        assert [(one.time_ns, one.tags, one.values.tolist()) for one in (take(), take(), take())] == [
            (NOON, ("a", "b"), [1, 2]),
            (None, ("bus.3.vm_pu",), [1.02]),
            (NOON, ("bay 1/a", "bay 1/b"), [1, 2]),
        ]
        assert source.counts == {"retained messages": 1, "malformed messages": 1, "oversized messages": 1}
        broker.process.kill()
        assert "closed the connection" in str(take())
    with pytest.raises(ConnectionLost, match="refused"):
        next(MqttSource(url).arrivals())


@needs_broker
def test_a_frozen_broker_is_lost(tmp_path):
    with Mosquitto(tmp_path) as broker, listening(f"mqtt://{broker.peer}/t?timeout=1") as (_, take):
        broker.process.send_signal(signal.SIGSTOP)
        assert isinstance(take(), ConnectionLost)


@needs_broker
def test_tls_is_verified_and_the_password_comes_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, host in (("own", "IP:127.0.0.1"), ("other", "DNS:other.invalid")):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key"
        subprocess.run(
            ["openssl", *request.split(), "-out", f"{name}.pem", "-addext", f"subjectAltName={host}"],
            check=True,
            capture_output=True,
        )
    subprocess.run(["mosquitto_passwd", "-c", "-b", "passwords", "me", PASSWORD], check=True)
    settings = "certfile {0}.pem\nkeyfile {0}.key\npassword_file passwords\ncafile other.pem\nrequire_certificate true"
    with Mosquitto(tmp_path, settings.format("own")) as broker:
        plain = f"mqtts://me@{broker.peer}/t"
        url = f"{plain}?cafile=own.pem&certfile=other.pem&keyfile=other.key"
        monkeypatch.setenv("GRIDSENTRY_MQTT_PASSWORD", PASSWORD)
        with listening(url) as (source, take), closing(MqttPublisher(url)) as publisher:
            publisher.publish("7")
            assert take().values == [7] and source.name == publisher.name == f"mqtts://{broker.peer}/t"
        with pytest.raises(InputError, match=r"not trusted: self.signed"):
            next(MqttSource(plain).arrivals())
        with pytest.raises(ConnectionLost, match="certificate"):
            next(MqttSource(f"{plain}?cafile=own.pem").arrivals())
        with pytest.raises(ConnectionLost, match=r"wants TLS \(mqtts://\)"):
            next(MqttSource(f"mqtt://{broker.peer}/t").arrivals())
        monkeypatch.setenv("GRIDSENTRY_MQTT_PASSWORD", "wrong")
        for connect in (lambda: next(MqttSource(url).arrivals()), lambda: MqttPublisher(url)):
            with pytest.raises(InputError, match=r"refused the login.*GRIDSENTRY_MQTT_PASSWORD"):
                connect()
    with Mosquitto(tmp_path, settings.format("other")) as broker, pytest.raises(InputError, match="mismatch"):
        next(MqttSource(f"mqtts://{broker.peer}/t?cafile=other.pem").arrivals())


@needs_broker
def test_the_newest_alerts_outlast_a_brokers_restart(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "MAX_QUEUED_ALERTS", 5)
    broker = Mosquitto(tmp_path)
    with broker, listening(url := f"mqtt://{broker.peer}/alerts") as (_, take):
        publisher = MqttPublisher(url)
        publisher.publish("0")
        assert take().values == [0]
        time.sleep(0.1)
    # Hold the publisher back until the reader has subscribed again.
    subscribed, connection = threading.Event(), publisher._broker.connection
    monkeypatch.setattr(publisher._broker, "connection", lambda: subscribed.wait(20) and connection())
    while "wait until they can be published" not in caplog.text:
        time.sleep(0.01)
    for number in range(1, 9):
        publisher.publish(str(number))
    with broker, listening(url) as (_, take):
        subscribed.set()
        publisher.close()
        assert [take().values[0] for _ in range(5)] == [4, 5, 6, 7, 8]
    assert "3 alerts could not be published" in caplog.text


def test_closing_without_a_broker_ends_soon_and_says_what_is_lost(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "_FLUSH_SECONDS", 0.1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        publisher = MqttPublisher(f"mqtt://127.0.0.1:{unused.getsockname()[1]}/alerts")
        publisher.publish("1")
        publisher.close()
    assert "1 alert could not be published" in caplog.text


@pytest.mark.parametrize("form", ['{"value": 3, "quality": %s}', '{"u": {"value": 3, "quality": "%s"}}'])
@pytest.mark.parametrize("codes", [(192, 0, 216, 24), (0, 0x80340000, 1, 2**31)])
def test_a_bad_quality_code_is_a_gap(form, codes):
    reader = MessageReader(Counter())
    values = [reader.read((form % code).encode(), "tag", "").values[0] for code in codes]
    assert np.isnan(values).tolist() == [False, True, False, True]
