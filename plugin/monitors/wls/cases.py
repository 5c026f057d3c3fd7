"""The cases that are open: each has a finding, and gets one episode."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.findings import DIAGNOSES, close_rivals, finding
from gridsentry.diagnosis.stories import Stories
from gridsentry.monitors.wls.sizes import size_of
from gridsentry.protocol import Episode, Finding

# A finding is worked out at each of a case's first steps, and then at every so many.
YOUNG_STEPS, REVIEW_STEPS = 12, 4
# A load that is back so soon may be swinging, so its case waits this long for the next swing.
SWING_STEPS = 8
REMEMBERED_CASES = 64
# A change that raised no alarm of its own gets a case only when its χ² is the first multiple of the alarm's,
# and after a marginal alarm the second multiple of what it was.
CONVINCING, GROWN = 3.0, 6.0


@dataclass
class Case:
    finding: Finding
    episode: Episode | None = None
    age: int = 0
    absent_steps: int = 0
    rivals: list[tuple[Kind, int]] = field(default_factory=list)


class Cases:
    """A case is a change, known by its number."""

    def __init__(self) -> None:
        self._changes: dict[int, Case] = {}
        # For the latest changes, the χ² at which one that has no case gets one.
        self._passed: dict[int, float] = {}
        # The episodes whose changes became the new normal at the latest step.
        self.settled: list[Episode | None] = []

    @property
    def waiting(self) -> list[Case]:
        """Those that have no episode yet."""
        return [case for case in self._changes.values() if case.episode is None]

    def finding(self, episode: Episode) -> Finding | None:
        """The episode's finding; None if its case is closed. A new episode takes the first case that waits."""
        own = next((case for case in self._changes.values() if case.episode is episode), None)
        if own is None and not episode.age and (waiting := self.waiting):
            own = waiting[0]
            own.episode = episode
        return own.finding if own else None

    def follow_changes(self, stories: Stories, accepted: Collection[int], is_marginal: bool) -> None:
        """`accepted` are the changes that have just passed into the forecast."""
        changes = stories.best.belief.changes
        self.settled = [self._changes[number].episode for number in accepted if number in self._changes]
        for case in self._changes.values():
            case.absent_steps += 1
        for change in changes:
            if change.case in self._changes:
                _review(self._changes[change.case], stories, change)
        fresh = [change for change in changes if change.case not in self._changes and change.case not in self._passed]
        strongest = max(fresh, key=lambda change: change.strength, default=None)
        for change in fresh:
            # One alarm may take several changes to explain. If it was marginal, none of them can be large.
            self._pass(change.case, max(CONVINCING * stories.level**2, GROWN * change.strength if is_marginal else 0))
        for change in changes:
            if change.case not in self._changes and (
                change is strongest or change.strength >= self._passed.get(change.case, 0)
            ):
                self._open(stories, change)
        for number, case in list(self._changes.items()):
            may_swing = case.finding.diagnosis == DIAGNOSES[Kind.INJECTION] and case.age < YOUNG_STEPS
            if case.absent_steps > (SWING_STEPS if may_swing and case.episode and number not in accepted else 0):
                self._pass(number, CONVINCING * stories.level**2)
                del self._changes[number]

    def _pass(self, number: int, strength: float) -> None:
        self._passed[number] = strength
        if len(self._passed) > REMEMBERED_CASES:
            del self._passed[next(iter(self._passed))]

    def _open(self, stories: Stories, change: Change) -> None:
        rivals = close_rivals(stories, change)
        size, unit = size_of(stories.grid, change)
        new = Case(replace(finding(stories, change, rivals), size=size, unit=unit), rivals=rivals)
        elements = set((new.finding.element or "").split(GROUP_SEPARATOR))
        for number, old in self._changes.items():
            is_same = old.finding.diagnosis == new.finding.diagnosis
            if (
                old.absent_steps
                and is_same
                and not elements.isdisjoint((old.finding.element or "").split(GROUP_SEPARATOR))
            ):
                new.episode = self._changes.pop(number).episode
                break
        self._changes[change.case] = new


def _review(case: Case, stories: Stories, change: Change) -> None:
    case.age, case.absent_steps = case.age + 1, 0
    is_young = case.age < YOUNG_STEPS
    if is_young and len(stories.contenders) > 1:
        case.rivals = close_rivals(stories, change)
    # A load adds no evidence once it has settled, and a change that is fading no longer shows what it was.
    is_due = is_young or (case.age % REVIEW_STEPS == 0 and change.kind not in (Kind.INJECTION, Kind.UNIT))
    is_fading = change.strength < change.peak / 2 and len(stories.pool) == 1
    if is_fading or not stories.best.steps:
        return
    old = case.finding
    new = finding(stories, change, case.rivals) if is_due else old
    size, unit = size_of(stories.grid, change)
    # A change that keeps moving, as a ramp or a swing does, is as large as it has ever been.
    if change.moving and size and old.size and (old.diagnosis, old.unit) == (new.diagnosis, unit):
        size = max(size, old.size, key=abs)
    case.finding = replace(new, size=size, unit=unit)
