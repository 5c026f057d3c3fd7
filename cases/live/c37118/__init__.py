"""Synchrophasors over TCP, by IEEE C37.118-2005 and C37.118.2-2011."""

from gridsentry.cases.live.c37118.client import C37118Source
from gridsentry.cases.live.c37118.simulator import SimulatedPmu

__all__ = ["C37118Source", "SimulatedPmu"]
