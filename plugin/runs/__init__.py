"""A simulated run on any engine: from set points and events, through the meters, to a scored result."""
