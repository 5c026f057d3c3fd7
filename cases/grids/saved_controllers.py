"""Whether the controllers that came with a saved net can last a run."""

import pandas as pd
from pandapower import pandapowerNet

from gridsentry.base.errors import InputError

# Objects of a DERController that `to_json` turns into their descriptions.
_LOST_IN_SAVING = ("q_model", "pqv_area")


def check_saved_controllers(net: pandapowerNet, steps: int) -> None:
    for index, controller in net.controller["object"][net.controller["in_service"].astype(bool)].items():
        name = f"The grid's controller {index}, a {type(controller).__name__},"
        profiles = getattr(getattr(controller, "data_source", None), "df", None)
        if profiles is not None and len(missing := pd.RangeIndex(steps).difference(profiles.index)):
            raise InputError(
                f"{name} has no data for step {missing[0]:,}. Number the rows of its data source from 0, "
                f"and run at most as many `steps` as it has rows: {len(profiles):,}."
            )
        for attribute in _LOST_IN_SAVING:
            if isinstance(getattr(controller, attribute, None), str):
                raise InputError(
                    f"{name} lost its {attribute} when pandapower saved it. Remove it from the net, "
                    "or build the net in Python and add an Observer."
                )
