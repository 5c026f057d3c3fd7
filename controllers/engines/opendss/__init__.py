"""The `opendss` engine: a feeder as its owner saved it. Importing this does not load OpenDSS."""
