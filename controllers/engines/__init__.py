"""Power-flow tools behind the `Engine` protocol."""
