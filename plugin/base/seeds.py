"""One seed, with child streams keyed by name, so that adding a stream changes no other."""

from hashlib import blake2b

import numpy as np


def random_stream(seed: int, *names: object) -> np.random.Generator:
    """Return the generator that belongs to `names` under `seed`."""
    key = blake2b("\0".join(map(str, (seed, *names))).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(key))
