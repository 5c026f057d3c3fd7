"""A simulated concentrator of PMUs on the loopback address, to try a live feed without any hardware."""

import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import numpy as np

from gridsentry.base.arrays import wrapped
from gridsentry.base.errors import InputError
from gridsentry.base.limits import check_limit
from gridsentry.cases.live.c37118.configuration import Configuration, Phasor, Station, pack_configuration
from gridsentry.cases.live.c37118.framing import MAX_BODY, Command, Frame, Framer, Kind, pack_frame
from gridsentry.cases.live.c37118.layout import Layout

IDCODE = 1
_HOST = "127.0.0.1"
_VERSION = 2
_POLL_SECONDS = 0.05
_PHASORS = (Phasor("V1"), Phasor("I1", is_current=True))
# A station's channels, in the order of the layout: their usual levels, and the noise of each.
_VOLTS, _VOLTS_ANGLE, _AMPERES, _AMPERES_ANGLE, _HERTZ, _ROCOF = range(6)
_LEVELS = np.array([230e3 / 3**0.5, 0, 400, -20, 50, 0])
_NOISE = np.array([40, 0.02, 0.4, 0.05, 1e-3, 0.02])
# The frequency swings about its nominal value by these hertz, with this period in seconds, and lies a little above.
_SWING_HZ, _SWING_SECONDS, _ABOVE_HZ = 5e-4, 7.0, 0.02
# In a sag, the voltage falls and the current rises by these shares.
_SAG, _SURGE = 0.02, 0.2


class SimulatedPmu:
    """Serves `stations` PMUs at `url` while it is entered. Each has a voltage, a current and the frequency.

    `sagging` says, given a frame's number, whether the last station's voltage sags in it. With `paced`, frames come in
    real time, and those that fall due without a client are lost. Without it they come as fast as they are read.
    The stream falls silent after `frames` frames.
    """

    def __init__(
        self,
        stations: int = 3,
        rate: int = 50,
        *,
        sagging: Callable[[int], bool] = lambda frame: False,
        frames: int | None = None,
        paced: bool = True,
        port: int = 0,
        seed: int = 0,
    ) -> None:
        if stations < 1 or not 1 <= rate <= 1000:
            raise InputError("A simulated stream has at least one PMU, and 1 to 1000 frames a second.")
        check_limit("PMUs", stations, MAX_BODY // (2 * Station("", 0, _PHASORS).words), "One frame holds them all.")
        own = tuple(Station(f"STATION {number}", number, _PHASORS) for number in range(1, stations + 1))
        self.configuration = Configuration(own, rate)
        self._layout = Layout(self.configuration)
        self._sagging, self._frames, self._paced, self._port, self._seed = sagging, frames, paced, port, seed
        self._first_second, self._next = int(time.time()), 0
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        try:
            self._listener = socket.create_server((_HOST, self._port))
        except OSError as error:
            raise InputError(f"Cannot serve on port {self._port}: {error.strerror}. Choose another.") from None
        self.url = f"c37118://{_HOST}:{self._listener.getsockname()[1]}/{IDCODE}"
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._threads[0].join()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def configuration_frames(self, kind: Kind = Kind.CFG_2) -> bytes:
        bodies = pack_configuration(self.configuration, kind)
        return b"".join(pack_frame(Frame(kind, self._first_second, 0, body), IDCODE, _VERSION) for body in bodies)

    def data_frame(self, number: int) -> bytes:
        """It depends on the seed and on its number alone."""
        rate, stations = self.configuration.rate, len(self.configuration.stations)
        values = _LEVELS + _NOISE * np.random.default_rng([self._seed, number]).standard_normal((stations, len(_NOISE)))
        seconds, pace = number / rate, 2 * np.pi / _SWING_SECONDS
        values[:, _HERTZ] += _ABOVE_HZ + _SWING_HZ * np.sin(pace * seconds)
        values[:, _ROCOF] += _SWING_HZ * pace * np.cos(pace * seconds)
        turns = _ABOVE_HZ * seconds - _SWING_HZ / pace * np.cos(pace * seconds)
        angles = values[:, _VOLTS_ANGLE:_HERTZ:2]
        angles[:] = wrapped(angles + 360 * turns - np.linspace(0, 30, stations)[:, None], 360)
        if self._sagging(number):
            values[-1, [_VOLTS, _AMPERES]] *= 1 - _SAG, 1 + _SURGE
        second, part = divmod(number, rate)
        fraction = round(part * self.configuration.time_base / rate)
        frame = Frame(Kind.DATA, self._first_second + second, fraction, self._layout.encode(values.ravel()))
        return pack_frame(frame, IDCODE, _VERSION)

    def _accept(self) -> None:
        while not self._stopped.is_set():
            if select.select([self._listener], [], [], _POLL_SECONDS)[0]:
                thread = threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True)
                self._threads[1:] = [*(one for one in self._threads[1:] if one.is_alive()), thread]
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        framer, unsent, number = Framer(IDCODE, Counter()), bytearray(), None
        with connection, suppress(OSError):
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while not self._stopped.is_set():
                wait = _POLL_SECONDS
                if number is not None and not unsent and (self._frames is None or number < self._frames):
                    wait = min(wait, (number - self._now()) / self.configuration.rate) if self._paced else 0
                    if wait <= 0:
                        unsent += self.data_frame(number)
                        self._next = number = number + 1
                        wait = _POLL_SECONDS
                readable, writable, _ = select.select([connection], [connection] * bool(unsent), [], wait)
                if writable:
                    del unsent[: connection.send(unsent)]
                if readable and not (chunk := connection.recv(1024)):
                    return
                for frame in framer.feed(chunk) if readable else ():
                    command = int.from_bytes(frame.body[:2]) if frame.kind == Kind.COMMAND else None
                    if command in (Command.SEND_CFG_2, Command.SEND_CFG_3) and len(unsent) < MAX_BODY:
                        unsent += self.configuration_frames(Kind.CFG_3 if command == Command.SEND_CFG_3 else Kind.CFG_2)
                    elif command == Command.START and number is None:
                        number = int(self._now()) + 1 if self._paced else self._next
                    elif command == Command.STOP:
                        number = None

    def _now(self) -> float:
        """The time, in frames."""
        return (time.time() - self._first_second) * self.configuration.rate
