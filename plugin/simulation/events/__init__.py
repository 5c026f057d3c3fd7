"""Each kind of event, stated once for every engine."""
