"""A reading becomes a sample, the same for every monitor: time elapsed, angles, gaps and stale values."""
