"""Whether a loss of injection is a generator that tripped: what is left must be the node's load."""

import numpy as np

from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.least_squares import Fit
from gridsentry.diagnosis.priors import RARITY
from gridsentry.grid.network import Network

# A load over its nominal value differs from the others' by at least this share. With few others, it is unknown.
LOAD_MARGIN, ANY_LOAD, LEAST_LOADS = 0.08, (0.8, 0.4), 3
# Units on one node share its output as their nominal values do, within this share.
SHARING_MARGIN = 0.1
# A unit's output is within this share of its nominal value.
OUTPUT_MARGIN = 0.5


def trip_gains(fit: Fit, change: Change) -> dict[str, float]:
    """For each unit at the change's node, the χ² by which its trip is likelier than a change of any size."""
    if change.kind not in (Kind.INJECTION, Kind.VOLTAGE):
        return {}
    network, node, grid = fit.grid.healthy.network, change.number, fit.grid
    units = [device for device in network.devices_at[node] if device.role == "generator"]
    if not units or network.slack[node]:
        return {}
    fed = grid.injections(fit.state, fit.parameters) - network.nominal("shunt") * fit.state[network.size :] ** 2
    level, spread = _load_level(network, fed)
    load = level * sum(device.power for device in network.devices_at[node] if device.role == "load")
    part = grid.parts[change]
    sizes, variances = fit.parameters[part], fit.covariance.diagonal()[part]
    lost, noise = -sizes[0], 2 * variances[0]
    output, doubt = lost + (fed[node] - load).real, (spread * load.real / level) ** 2
    total, holders = sum(unit.power.real for unit in units), [unit for unit in units if np.isfinite(unit.vm_pu)]
    gains = {}
    for unit in units:
        share = unit.power.real / total if total else 1 / len(units)
        expected, variance = share * output, share**2 * doubt + (SHARING_MARGIN * lost) ** 2 * (share != 1)
        if (nominal := (OUTPUT_MARGIN * unit.power.real) ** 2) < variance:
            expected, variance = unit.power.real, nominal
        # A unit that was not running cannot lose any output.
        gain = _prediction_gain(lost, expected, variance + noise, noise) - min(lost, 0) ** 2 / noise
        if holders == [unit]:
            others = sum(abs(other.power.imag) for other in units if other is not unit)
            variance = (spread * load.imag / level) ** 2 + others**2 + noise + (0.01 * lost) ** 2
            gain -= (fed[node] - load).imag ** 2 / variance
            gain += 2 * RARITY[Kind.VOLTAGE] * (change.kind == Kind.VOLTAGE)
        elif change.kind == Kind.VOLTAGE:
            continue
        gains[unit.element] = gain - RARITY[Kind.METER]
    return gains


def _prediction_gain(value: float, expected: float, variance: float, noise: float) -> float:
    """What a prediction saves of the Occam factor that a free size costs, less its own χ²."""
    return float(np.log((2 * np.pi * value**2 + noise) / variance) - (value - expected) ** 2 / variance)


def _load_level(network: Network, fed: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation of a load over its nominal value, as the nodes with nothing but load show them."""
    nominal = network.nominal("load").real
    pure = np.array([all(device.role in ("load", "shunt") for device in at) for at in network.devices_at])
    loads = pure & (np.abs(nominal) > np.median(np.abs(nominal[nominal != 0]) if nominal.any() else 0) / 2)
    if loads.sum() < LEAST_LOADS:
        return ANY_LOAD
    low, middle, high = np.quantile(fed.real[loads] / nominal[loads], [0.16, 0.5, 0.84])
    level = max(middle, LOAD_MARGIN)
    return level, float(np.hypot((high - low) / 2, LOAD_MARGIN * level))
