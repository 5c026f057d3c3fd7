"""A pandapower net under `runpp_3ph`: its channels, its results, and effects on single phases."""
