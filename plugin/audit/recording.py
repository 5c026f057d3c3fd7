"""The steps of an audit: their operating points, their noise, and the readings that stand for each point."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gridsentry.audit.clocks import Lag, find_lags
from gridsentry.audit.meter_noise import fitted_noise, rough_noise
from gridsentry.audit.mistakes import Mends
from gridsentry.audit.model_edits import scaled
from gridsentry.audit.points import Point, operating_points, plausible, window_of
from gridsentry.audit.snapshot import Layout, Snapshot, misfitting_share, robust_states
from gridsentry.audit.steps import Followed, abnormal, follow, in_time, mean_of, pooled
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.channels import measure_of
from gridsentry.conditioning.profile import column_quantiles, profile_of
from gridsentry.grid.gain import Gain
from gridsentry.grid.setup import Setup

NO_FIT = (
    "No step of the baseline fits the grid. Check that the readings belong to it, and their units and signs: "
    "a bus's power is positive where it is drawn, and a branch's where it flows in. "
    "Check the units of the grid's lengths and impedances too."
)
# The readings are of another grid if this share of them misses at every point.
MISFITTING_SHARE = 0.4
# A meter that misses by much has a part of that in its moves too, and is trusted so much less.
SHARE_IN_MOVES = 0.1
# At first, noise is taken to last for no more than about this many steps.
USUAL_MEMORY = 4.0
# No real meter is so steady that a mean of more independent readings than this would tell more.
MOST_AVERAGED = 50
# A meter that does not move in more steps than this is frozen.
LEAST_MOVING = 20


class Recording:
    def __init__(self, setup: Setup, rows: Floats) -> None:
        self._setup, self._rows, count = setup, rows, len(setup.meters)
        self._window = window_of(rows, count)
        if not len(self._window):
            raise InputError(NO_FIT)
        measures = [measure_of(name) for name in setup.meters]
        self._is_voltage, self._is_angle = (np.array(measures) == one for one in ("vm_pu", "va_degree"))
        self._lags = np.zeros(count, int)
        self._raw = self._read()
        self.present: Flags = np.isfinite(self._raw).sum(axis=0) > 0
        self.still: Flags = (np.fmax.reduce(self._raw) == np.fmin.reduce(self._raw)) & (len(self._raw) > LEAST_MOVING)
        self._measures = measures
        self._bounds_for: tuple[bytes, ...] = ()
        self._rough = rough_noise(self._raw, measures) if np.isnan(setup.noise).any() else setup.noise
        self.noise = np.where(np.isnan(setup.noise), self._rough, setup.noise)
        self.points = operating_points(setup, self._raw, rows[self._window, count:], self.noise)

    def _read(self) -> Floats:
        values = self._rows[self._window, : len(self._lags)]
        for channel in np.flatnonzero(self._lags).tolist():
            values[:, channel] = self._column(channel, self._window + self._lags[channel])
        return plausible(values, self._is_voltage, self._is_angle)

    def _column(self, channel: int, steps: Integers) -> Floats:
        return np.where((steps >= 0) & (steps < len(self._rows)), self._rows[steps % len(self._rows), channel], np.nan)

    def mean_at(self, point: Point) -> Floats:
        return mean_of(self._raw[point.steps])

    def first_states(self, snapshots: Sequence[Snapshot]) -> list[Floats]:
        means = [self.mean_at(point) for point in self.points]
        states = robust_states(snapshots, means, self.noise)
        if all(
            misfitting_share(*one, self.noise) > MISFITTING_SHARE for one in zip(snapshots, states, means, strict=True)
        ):
            raise InputError(NO_FIT)
        return states

    def follow(
        self, snapshots: Sequence[Snapshot], states: Sequence[Floats], mends: Mends, gains: Floats, logs: Floats
    ) -> None:
        """Estimate every step with these mends, gains and impedances, and take the noise from what is left."""
        if (mends.lags[: len(gains)] != self._lags).any():
            self._lags = mends.lags[: len(gains)]
            self._raw = self._read()
        self._gains, self._values = gains, mends.applied(self._raw) * (1 - gains)
        if logs.any():
            is_line = self._setup.model.is_line
            snapshots = [
                Snapshot(layout, one.with_admittances(scaled(one.admittances, is_line, np.exp(logs))))
                for layout, one in snapshots
            ]
        self._snapshots, self._states = snapshots, states
        self._take_bounds(mends)
        self._followed: dict[int, Followed] = {}
        sizes: Counter[Layout] = Counter()
        for point, snapshot in zip(self.points, snapshots, strict=True):
            sizes[snapshot.layout] += len(point.steps)
        for layout, _ in sizes.most_common()[::-1]:
            members = [number for number, snapshot in enumerate(snapshots) if snapshot.layout is layout]
            sigmas = self._follow_layout(layout, members)
        members = [number for number in members if number in self._followed]
        if not members:
            raise InputError(NO_FIT)
        self._layout, self._members = layout, members
        steps, residuals = in_time([self._followed[number] for number in members])
        used = np.isfinite(residuals).any(axis=0)
        gain = Gain(snapshots[members[0]].equations.jacobian(states[members[0]]), used / sigmas**2)
        known = np.isfinite(layout.meters.readings(self._setup.noise))
        stated = np.where(known, layout.meters.sigmas(np.hypot(self._setup.noise, self._least)), np.nan)
        bounds = np.array([layout.meters.sigmas(self._least), layout.meters.sigmas(np.hypot(self._rough, self._least))])
        self._fitted = fitted_noise(layout, gain, residuals, self._window[steps], len(members), stated, bounds)
        noise = layout.by_channel(self._fitted.sigmas, np.nan, is_deviation=True)
        self.noise = np.where(np.isnan(noise), self.noise, noise)

    def redundancy(self) -> Floats:
        """The share of each channel's noise that shows in its residual, with nominal powers as uncertain as stated."""
        layout, gain, shares = self._layout, self._fitted.gain, self._fitted.redundancy
        used = gain.weights > 0
        if layout.is_nominal.any():
            shares = Gain(gain.jacobian, used / layout.sigmas(self.noise) ** 2).redundancy()
        return layout.by_channel(shares * used, 0)

    def _take_bounds(self, mends: Mends) -> None:
        """What each mended channel says of its noise by itself: its last digit or deadband, and its roughness."""
        key = (mends.sources.tobytes(), np.round(np.log2(np.abs(mends.factors))).tobytes(), mends.unusable.tobytes())
        if key == self._bounds_for:
            return
        if self._bounds_for and np.isnan(self._setup.noise).any():
            self._rough = rough_noise(self._values, self._measures)
        self._bounds_for = key
        self._repeats: Floats = np.zeros(len(self.noise))
        self._least: Floats = np.zeros(len(self.noise))
        if (self._values[1:] == self._values[:-1]).any():
            profile = profile_of(self._values, self._setup.meters)
            self._repeats, self._least = profile.repeats, profile.least_noise
        self.noise = np.hypot(np.where(np.isnan(self._setup.noise), self._rough, self._setup.noise), self._least)

    def _follow_layout(self, layout: Layout, members: list[int]) -> Floats:
        """Follow these points, and again without what was abnormal. Return the rows' deviations that were used."""
        values, meters = self._values, slice(layout.count)
        misses = [
            self._snapshots[number].equations.difference(
                layout.targets(mean_of(values[self.points[number].steps])),
                self._snapshots[number].equations.values(self._states[number]),
            )
            for number in members
        ]
        sigmas = layout.sigmas(self.noise)
        sigmas[meters] = np.fmax(sigmas, SHARE_IN_MOVES * column_quantiles(np.abs(misses), 2 / 3))[meters]

        def followed(number: int, steps: Integers, state: Floats) -> Followed:
            return follow(self._snapshots[number], state, values, steps, sigmas)

        points = {number: followed(number, self.points[number].steps, self._states[number]) for number in members}
        steps, residuals = in_time(list(points.values()), with_lasting=True)
        flags, events = abnormal(residuals[:, meters], sigmas[meters])
        is_redone, is_event = np.zeros((2, len(values)), bool)
        is_redone[steps], is_event[steps] = flags.any(axis=1), events
        if flags.any():
            wrong: Flags = (flags @ abs(layout.meters.matrix)) > 0
            values[steps] = np.where(wrong, np.nan, values[steps])
        for number, point in points.items():
            kept = point.steps[~is_event[point.steps]]
            if len(kept) >= len(point.steps) / 4:
                is_same = not is_redone[point.steps].any()
                self._followed[number] = point if is_same else followed(number, kept, self._states[number])
        return sigmas

    def lags(self, mends: Mends) -> dict[int, Lag]:
        steps, residuals = in_time([self._followed[number] for number in self._members], with_lasting=True)

        def read(channel: int, steps: Integers) -> Floats:
            return self._column(mends.sources[channel], steps)

        channel_of = np.argsort(mends.sources)
        assumed = {int(channel_of[source]): int(self._lags[source]) for source in np.flatnonzero(self._lags)}
        lags = find_lags(self._layout, self._fitted, self._window[steps], residuals, self._values[steps], read, assumed)
        return {int(mends.sources[channel]): lag for channel, lag in lags.items() if not self._is_angle[channel]}

    def pooled(self, mends: Mends, is_first: bool) -> tuple[Floats, Floats, Floats]:
        """By point and channel: the readings as recorded, those that the state gives, and a mended one's variance."""
        count = len(self.noise)
        raw, fitted, variances = np.full((3, len(self.points), count), np.nan)
        memory = self._layout.by_channel(self._fitted.memory, 1)
        if is_first:
            # A mistake that is not yet mended passes for slow noise of its own meter, and would hide behind that.
            memory = np.minimum(memory, USUAL_MEMORY * (1 + USUAL_MEMORY) / (1 + memory))
        for number, point in self._followed.items():
            layout, equations = snapshot = self._snapshots[number]
            mended = pooled(snapshot, point, layout.sigmas(self.noise)) / (1 - self._gains)
            raw[number, mends.sources[:count]] = (mended - mends.offsets[:count]) / mends.factors[:count]
            unusable = mends.unusable[:count]
            raw[number, unusable] = mean_of(self._raw[point.steps][:, unusable])
            fitted[number] = layout.spread(equations.values(self._states[number]))
            steps = np.where(unusable, len(point.steps), np.isfinite(self._values[point.steps]).sum(axis=0))
            noise = layout.by_channel(layout.meters.sigmas(self.noise), 0, is_deviation=True)
            # A reading that is held or rounded errs alike at all steps of a point.
            held = self._least**2 * 4 / (1 + steps * (1 - self._repeats))
            variances[number] = np.maximum(
                noise**2 * np.clip(memory / np.maximum(steps, 1), 1 / MOST_AVERAGED, 1), held
            )
        return raw, fitted, variances
