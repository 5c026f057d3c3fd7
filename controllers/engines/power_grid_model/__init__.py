"""The `power-grid-model` engine: a three-phase pandapower net, many steps at once."""
