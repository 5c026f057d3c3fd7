"""Our events as controllers. What each does is stated in `gridsentry.simulation.events`."""

from gridsentry.controllers.event import Event
from gridsentry.simulation.events import attacks, equipment, loads, meters


class LoadStep(loads.LoadStep, Event):
    __doc__ = loads.LoadStep.__doc__


class LoadRamp(loads.LoadRamp, Event):
    __doc__ = loads.LoadRamp.__doc__


class LoadOscillation(loads.LoadOscillation, Event):
    __doc__ = loads.LoadOscillation.__doc__


class GeneratorTrip(equipment.GeneratorTrip, Event):
    __doc__ = equipment.GeneratorTrip.__doc__


class LineTrip(equipment.LineTrip, Event):
    __doc__ = equipment.LineTrip.__doc__


class LineFault(equipment.LineFault, Event):
    __doc__ = equipment.LineFault.__doc__


class LineOverheating(equipment.LineOverheating, Event):
    __doc__ = equipment.LineOverheating.__doc__


class MeterBias(meters.MeterBias, Event):
    __doc__ = meters.MeterBias.__doc__


class MeterDrift(meters.MeterDrift, Event):
    __doc__ = meters.MeterDrift.__doc__


class MeterStuck(meters.MeterStuck, Event):
    __doc__ = meters.MeterStuck.__doc__


class MeterDropout(meters.MeterDropout, Event):
    __doc__ = meters.MeterDropout.__doc__


class ClockShift(meters.ClockShift, Event):
    __doc__ = meters.ClockShift.__doc__


class StealthAttack(attacks.StealthAttack, Event):
    __doc__ = attacks.StealthAttack.__doc__


class LoadRedistribution(attacks.LoadRedistribution, Event):
    __doc__ = attacks.LoadRedistribution.__doc__


class ReplayAttack(attacks.ReplayAttack, Event):
    __doc__ = attacks.ReplayAttack.__doc__


class FalseSetPoint(attacks.FalseSetPoint, Event):
    __doc__ = attacks.FalseSetPoint.__doc__
