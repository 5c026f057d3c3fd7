"""What the fast path leaves to `runpp`, and why."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pandapower import pandapowerNet
from pandapower.pypower.idx_gen import GEN_BUS, SL_FAC

from gridsentry.controllers.power_flow.inputs import ELEMENTS, MODELLED, Inputs

UNMODELLED_OPTIONS = (
    "distributed_slack",
    "enforce_p_lims",
    "consider_line_temperature",
    "tdpf",
    "recycle",
    "only_v_results",
    "v_debug",
    "run_control",
)
UNMODELLED_FLAGS = (
    ("shunt", "step_dependency_table"),
    ("trafo", "tap_dependent_impedance"),
    ("trafo3w", "tap_dependent_impedance"),
)
# runpp's own limit. Under a lower one it would fail where a warm start succeeds.
DEFAULT_ITERATIONS = 10


def reasons_to_hand_back(net: pandapowerNet, options: Mapping[str, Any], inputs: Inputs) -> Iterator[str]:
    """Ask after `runpp`, which has then merged `options` with those stored in the net. Take the first."""
    used = net["_options"]
    for table in ELEMENTS:
        if table not in MODELLED and table in inputs.live:
            yield f"net.{table} is not modelled"
    for option in UNMODELLED_OPTIONS:
        if used.get(option) or options.get(option):
            yield f"the option {option} is not modelled"
    for table, flag in UNMODELLED_FLAGS:
        if flag in net[table] and net[table][flag].any():
            yield f"net.{table}.{flag} is not modelled"
    if used["voltage_depend_loads"] and net.load.filter(regex="^const_[zi]_[pq]_").to_numpy().any():
        yield "voltage-dependent loads are not modelled"
    if used["algorithm"] != "nr":
        yield f"the algorithm is {used['algorithm']!r}, not 'nr'"
    if used["max_iteration"] < DEFAULT_ITERATIONS:
        yield f"max_iteration is below {DEFAULT_ITERATIONS}"
    if used["enforce_q_lims"] == 2:
        yield "enforcing reactive power limits one at a time is not modelled"
    if used["enforce_q_lims"] and "q_capability_characteristic" in inputs.live:
        yield "reactive capability curves are not modelled"
    if inputs.logs_internals:
        yield "the OutputWriter logs runpp's internal tables"
    internal = net["_ppc"]["internal"]
    if "V" not in internal:
        yield "only slack buses are supplied"
    if not internal["gen_is"].all():
        yield "a generator in service is cut off"
    # runpp's shares then depend on its start values.
    slacks = net["_ppc"]["gen"][internal["ref_gens"]]
    weights = set(zip(slacks[:, GEN_BUS], np.nan_to_num(slacks[:, SL_FAC]), strict=True))
    if len(weights) > len(set(slacks[:, GEN_BUS])):
        yield "slack units with unequal weights share a bus"
