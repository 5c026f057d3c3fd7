"""What a simulation adds to any power-flow engine, on arrays: backgrounds, events and meters."""
