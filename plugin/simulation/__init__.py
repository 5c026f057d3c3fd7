"""What a simulation adds to any power-flow engine, on arrays: meter errors and backgrounds."""
