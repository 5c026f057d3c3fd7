"""What a power flow takes as given, as rows beside the meters: two for each node."""

import numpy as np

from gridsentry.base.arrays import Flags
from gridsentry.grid.equations import Place, Quantity, Row
from gridsentry.grid.network import Network

# How far a held magnitude may be from its set point, in per unit.
HELD_MAGNITUDE_SIGMA = 0.005
# A slack's angle is the reference, so this is only small enough to count as exact.
HELD_ANGLE_SIGMA = 1e-9
# As shares of a typical load: a zero injection's error, and the least uncertainty of any other.
ZERO_INJECTION_SHARE = 1e-3
LEAST_POWER_SHARE = 0.02
# A converter whose power the model does not state may feed this many typical loads.
CONVERTER_LOADS = 10.0


class SetPoints:
    """Rows u(x): every node's P, or a slack's angle; then every node's Q, or the magnitude that it holds.

    They fix the state, so that with their nominal values any set of meters is complete.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.rows = [
            Row(voltage, Place.NODE, node) if held else Row(power, Place.DEVICES, node)
            for voltage, power, holds in (
                (Quantity.ANGLE, Quantity.ACTIVE, network.slack),
                (Quantity.MAGNITUDE, Quantity.REACTIVE, network.regulated),
            )
            for node, held in enumerate(holds)
        ]
        self.is_power = ~np.concatenate([network.slack, network.regulated])
        self.is_reference = np.concatenate([network.slack, np.zeros_like(network.slack)])
        self.is_zero = np.tile(network.passive, 2)
        fed = np.sum([network.nominal(role) for role in ("load", "generator", "converter")], axis=0)
        self.nominal = np.where(
            self.is_power, self.of_power(fed), np.concatenate([network.held_angles, network.held_magnitudes])
        )

    def of_power(self, fed: np.ndarray) -> np.ndarray:
        """Complex powers by node, laid out as these rows."""
        return np.concatenate([fed.real, fed.imag]) * self.is_power

    def sigmas(self, uncertainty: float) -> np.ndarray:
        """How far each nominal value may be off, if every device's power is uncertain by this share."""
        typical, devices = self.network.typical_power, self.network.devices_at
        active = [np.linalg.norm([d.power.real for d in at if d.role != "shunt"]) for at in devices]
        reactive = [np.linalg.norm([d.power.imag for d in at if d.role != "shunt"]) for at in devices]
        unstated = np.array([any(d.role == "converter" for d in at) for at in devices])
        powers = uncertainty * np.concatenate([active, reactive]) + LEAST_POWER_SHARE * typical * uncertainty
        powers += np.tile(unstated, 2) * CONVERTER_LOADS * typical
        held = np.where(self.is_reference, HELD_ANGLE_SIGMA, HELD_MAGNITUDE_SIGMA)
        return np.where(self.is_zero, ZERO_INJECTION_SHARE * typical, np.where(self.is_power, powers, held))

    def metered(self, rows: list[Row], present: Flags) -> Flags:
        """Which set points one of these meter rows reads directly."""
        read = {
            (row.quantity, row.number)
            for row, is_there in zip(rows, present, strict=True)
            if is_there and row.place != Place.END
        }
        return np.array([(row.quantity, row.number) in read for row in self.rows])
