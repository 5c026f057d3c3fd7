"""The numbers that a MATPOWER case file stands for: its matrices, and the arithmetic that it does on them.

Nothing here can call out, loop or open a file. Arithmetic is worked out, and all else is left unknown.
"""

from gridsentry.cases.grids.matlab.script import read_fields

__all__ = ["read_fields"]
