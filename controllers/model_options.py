"""What each option of `runpp` means for the grid model."""

from collections.abc import Mapping
from typing import Any

from pandapower.auxiliary import pandapowerNet

from gridsentry.base.errors import InputError, unknown

# These shape the branches. The values are runpp's defaults.
BRANCH_OPTIONS = {
    "calculate_voltage_angles": True,
    "trafo_model": "t",
    "trafo3w_losses": "hv",
    "switch_rx_ratio": 2,
    "consider_line_temperature": False,
    "neglect_open_switch_branches": False,
}
# With these, units deliver something other than their set points.
DISPATCH_OPTIONS = {"enforce_p_lims": False, "enforce_q_lims": False, "distributed_slack": False}
# These say how a solution is found or reported. A load's power is no constant of the model, whatever moves it.
NEUTRAL_OPTIONS = (
    *("algorithm", "init", "init_vm_pu", "init_va_degree", "max_iteration", "tolerance_mva", "check_connectivity"),
    *("numba", "lightsim2grid", "use_umfpack", "permc_spec", "recycle", "only_v_results", "v_debug", "run_control"),
    *("trafo_loading", "voltage_depend_loads", "delta_q", "tdpf_delay_s", "tdpf_update_r_theta"),
)
_DEFAULTS = BRANCH_OPTIONS | DISPATCH_OPTIONS | {"tdpf": False}


def model_options(net: pandapowerNet, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the model follows: those `given`, else those stored in the net, else the defaults."""
    for name in given:
        if name not in _DEFAULTS and name not in NEUTRAL_OPTIONS:
            raise unknown("option of runpp", name, [*_DEFAULTS, *NEUTRAL_OPTIONS])
    options = in_force(net.get("user_pf_options") or {}) | {name: given[name] for name in _DEFAULTS if name in given}
    if options["tdpf"]:
        raise InputError(
            "A grid model has fixed impedances, and with the option tdpf they follow the load. "
            "Use consider_line_temperature instead, or leave out stealth attacks and monitors that read the grid."
        )
    return options


def in_force(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The model's options, from those that a net stores or that a solve has used."""
    options = {name: recorded.get(name, default) for name, default in _DEFAULTS.items()}
    # runpp works "auto" out only where it is passed, and takes a stored one for True.
    return options | {"calculate_voltage_angles": bool(options["calculate_voltage_angles"])}
