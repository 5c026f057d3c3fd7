"""The names of channels that a PMU or a fault recorder labels itself."""

from collections import Counter
from collections.abc import Iterable

BIT = "bit"


def distinct(names: Iterable[str]) -> list[str]:
    """Devices repeat labels such as SPARE. The second becomes `SPARE #2`."""
    seen: Counter[str] = Counter()
    taken: dict[str, None] = {}
    for name in names:
        free = name
        while free in taken:
            seen[name] += 1
            free = f"{name} #{seen[name] + 1}"
        taken[free] = None
    return list(taken)
