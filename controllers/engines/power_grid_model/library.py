"""power-grid-model and its converter, which are imported only when they are used."""

from types import ModuleType

from gridsentry.base.extras import import_extra


def pgm(module: str = "power_grid_model") -> ModuleType:
    return import_extra(module, "three-phase", "The power-grid-model engine")
