"""Small monitors, nets and streams that tests share."""

from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pandapower.networks
from pandapower.control.basic_controller import Controller

from gridsentry import Sentry


class ZScore:
    """The simplest two-method monitor."""

    kind = "z"

    def fit(self, baseline):
        self.mean, self.deviation = baseline.mean().to_numpy(), baseline.std().to_numpy() + 1e-12

    def score(self, values):
        return float(np.abs((values - self.mean) / self.deviation).max())


class Hook(Controller):
    """A user's controller that calls `action(net, step)` once per step, in the hook named `when`."""

    def __init__(self, net, when, action, level=0):
        super().__init__(net, level=level, initial_run=False)
        self.when, self.action = when, action

    def time_step(self, net, time):
        self.step, self.pending = time, self.when == "control_step"
        self._call("time_step", net)

    def is_converged(self, net):
        return not self.pending

    def control_step(self, net):
        self.pending = False
        self._call("control_step", net)

    def finalize_control(self, net):
        self._call("finalize_control", net)

    def _call(self, hook, net):
        if hook == self.when:
            self.action(net, self.step)


@cache
def _loaded(name):
    return getattr(pandapower.networks, name)()


def grid(name):
    """pandapower only ever copies a net's blank result tables, so those are shared."""
    net = _loaded(name)
    return deepcopy(net, {id(table): table for key, table in net.items() if key.startswith("_empty_")})


def watch(monitors, rows, channels=None, **settings):
    """A Sentry that has seen these rows."""
    channels = channels or [f"meter {number}" for number in range(np.shape(rows)[1])]
    sentry = Sentry(monitors, channels, **settings)
    for step, values in enumerate(rows):
        sentry.update(step, values)
    return sentry


def contents(folder):
    """Every file under a folder, hidden ones too, by its relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
