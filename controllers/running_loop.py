"""Finding the `run_timeseries` that has called a controller.

pandapower tells a controller neither that a run begins nor that it is aborted, and has no hook around a solve. The
loop's own variables give all three, so this module, and no other, looks them up in the call stack.
"""

import inspect
from types import FrameType
from typing import Any

from pandapower.timeseries.run_time_series import run_time_step

from gridsentry.base.errors import InputError

_STEP = run_time_step.__code__


def running_loop() -> dict[str, Any]:
    """pandapower's `ts_variables`, which are new in each run: `run`, `time_steps`, `controller_order` and more."""
    if (frame := _step_frame()) is None:
        raise InputError("gridsentry's controllers step only in pandapower's run_timeseries or run_time_step.")
    return frame.f_locals["ts_variables"]


def in_time_series() -> bool:
    return _step_frame() is not None


def _step_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame and frame.f_code is not _STEP:
        frame = frame.f_back
    return frame
