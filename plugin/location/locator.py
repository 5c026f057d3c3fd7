"""Matching each change that a monitor detects against the grid's signatures, again and again as it ages."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.notes import warn
from gridsentry.channels import GROUP_SEPARATOR, NameLists, is_status, measure_of
from gridsentry.conditioning.conditioner import SWITCHING, Sample
from gridsentry.conditioning.losses import Loss
from gridsentry.diagnosis.findings import UNKNOWN
from gridsentry.location.atlas import Atlas, atlas_of
from gridsentry.location.hypotheses import METER
from gridsentry.location.naming import DIAGNOSES
from gridsentry.location.recent import Recent
from gridsentry.location.response import Responses
from gridsentry.location.signatures import TRIP
from gridsentry.location.weighing import Match
from gridsentry.normal.forecaster import Forecaster
from gridsentry.protocol import Episode, Finding

logger = logging.getLogger(__name__)

# The ages at which a change is measured. So it is at its end.
REVIEW_AGES = (0, 2, 7, 15, 31, 63)
# A measure is matched if it has this many times the χ² of the last, or for a step this many times less.
GAIN = 1.3


class Atlases:
    """The atlas of the switches' latest setting, for all monitors of a run. `held` names a sample's held channels."""

    def __init__(self, responses: Responses, meters: Sequence[str], held: Sequence[str]) -> None:
        self._responses, self._meters, self._held, self.lists = responses, meters, held, NameLists(meters)
        self._switches = np.flatnonzero([measure_of(name) in SWITCHING for name in held])
        self._latest: tuple[bytes, Atlas] | None = None
        self.voltages = np.flatnonzero([measure_of(name) == "vm_pu" for name in meters])
        self.has_failed = False

    def __deepcopy__(self, memo: object) -> "Atlases":
        return self

    def __getstate__(self) -> dict[str, object]:
        """An engine cannot be pickled, and is opened again when it is needed."""
        return vars(self) | {"_latest": None}

    def at(self, held: Floats) -> Atlas:
        if self._latest is None or self._latest[0] != held[self._switches].tobytes():
            statuses = {name: value for name, value in zip(self._held, held.tolist(), strict=True) if is_status(name)}
            self._latest = held[self._switches].tobytes(), atlas_of(self._responses, self._meters, statuses)
        return self._latest[1]


@dataclass
class _Case:
    """An open episode: its monitor's `own` finding, and the one that is `shown`. `onset` is a count of `Recent`."""

    own: Finding
    shown: Finding
    onset: int | None
    is_loss: bool
    match: Match | None = None
    energy: float = 0.0
    centre: int | None = None


class Locator:
    """`give_back` before a monitor's step, and `follow` after its verdict.

    A monitor that gives a diagnosis of its own keeps its finding, and only gets the place in words.
    """

    def __init__(self, atlases: Atlases) -> None:
        self._atlases = atlases
        self._recent: Recent | None = None
        self._cases: dict[Episode, _Case] = {}

    def fit(self, forecaster: Forecaster) -> None:
        """Without this, no change is matched."""
        self._recent = Recent(forecaster)

    def give_back(self) -> None:
        for episode, case in self._cases.items():
            episode.finding = case.own

    def follow(self, step: int, sample: Sample, opened: Sequence[Episode], losses: Mapping[Episode, Loss]) -> None:
        """`losses` are the open episodes of lost readings. A trip may be behind those of voltages."""
        recent = self._recent
        if recent:
            recent.add(sample)
        for episode in opened:
            loss = losses.get(episode)
            may_be_located = not loss or (episode.element and np.isin(loss.columns, self._atlases.voltages).any())
            onset = recent.mark_jump(episode.lead_steps) if recent and may_be_located else None
            self._cases[episode] = _Case(episode.finding, Finding(), onset, bool(loss))
        for episode, case in list(self._cases.items()):
            if episode.alarm_off is not None:
                del self._cases[episode]
                if recent and case.onset is not None:
                    recent.mark_jump(step - (episode.stop or step))
            try:
                if not self._atlases.has_failed:
                    self._update(episode, case, sample.held)
            except InputError as error:
                self._atlases.has_failed = True
                warn(logger, "Changes cannot be located. %s", error)

    def _update(self, episode: Episode, case: _Case, held: Floats) -> None:
        own, atlases = episode.finding, self._atlases
        is_due = (case.is_loss or not own.diagnosis) and (
            episode.age in REVIEW_AGES if episode.alarm_off is None else episode.age < REVIEW_AGES[-1]
        )
        if (is_due and self._review(case, held)) or own is not case.own or not episode.age:
            found, last = _combined(own, case), case.shown
            if found.element and not found.place and found.diagnosis:
                names = atlases.lists.split(found.element)[
                    : 1 if found.diagnosis == DIAGNOSES[METER] and GROUP_SEPARATOR in found.element else None
                ]
                place = last.place if found.element == last.element else atlases.at(held).place_names.describe(names)
                found = replace(found, place=place)
            case.own, case.shown = own, found
        episode.finding = case.shown

    def _review(self, case: _Case, held: Floats) -> bool:
        """Return whether that gave a better match."""
        if not self._recent or case.onset is None or not (measure := self._recent.measure(case.onset)):
            return False
        least = case.energy / GAIN if measure.is_step else case.energy * GAIN
        if case.match and measure.energy < least and not measure.is_silent.any():
            return False
        match, case.centre = self._atlases.at(held).match(measure, case.centre)
        if is_better := not case.match or measure.is_step or match.odds > case.match.odds:
            case.match, case.energy = match, measure.energy
        return is_better


def _combined(own: Finding, case: _Case) -> Finding:
    """Where no signature has a say, the monitor's finding stands. So does a loss that no trip explains."""
    if case.match is None or case.match.finding == Finding() or (own.diagnosis and not case.is_loss):
        return own
    found = case.match.finding
    if case.is_loss and not (found.diagnosis == DIAGNOSES[TRIP] and case.match.explains_silence):
        return own
    return replace(found, channels=own.channels) if found.element else replace(own, diagnosis=UNKNOWN)
