"""Every monitor on field meters, real recordings and families of events: `python -m benchmarks field`."""
