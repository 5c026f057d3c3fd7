"""Co-simulation: a scenario, or monitors alone, stepped by mosaik, HELICS or any other program."""
