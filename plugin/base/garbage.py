"""Python's collector of cycles, in a process that is our own."""

import gc

# New objects between two collections, where Python's default is 700.
NEW_OBJECTS = 50_000


def collect_seldom() -> None:
    """Importing pandapower makes a million lasting objects, and going through them took a quarter of the start."""
    gc.set_threshold(NEW_OBJECTS)
