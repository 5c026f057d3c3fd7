"""`ScanMonitor`: the strongest evidence of a change at any place and age, less what was reported already."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.channels import element_of, is_status
from gridsentry.conditioning.gaps import fill_gaps
from gridsentry.monitors.scan.change import Change
from gridsentry.monitors.scan.changes import KnownChanges
from gridsentry.monitors.scan.copies import Copies
from gridsentry.monitors.scan.evidence import AGES
from gridsentry.monitors.scan.floors import Floors
from gridsentry.monitors.scan.follower import Follower
from gridsentry.monitors.scan.history import MAX_STEPS
from gridsentry.monitors.scan.operations import without_operations
from gridsentry.monitors.scan.scanner import Scanner
from gridsentry.monitors.scan.sighting import Sighting, sight
from gridsentry.protocol import Context, Episode, Finding

# The first model is fitted on this share of the baseline. The rest is scored as if live, and learnt from.
HEAD_SHARE = 0.4
# A head with gaps or operations is mended and refitted this often.
MENDING_ROUNDS = 2
# Less evidence than this means nothing, however calm the channels usually are.
LEAST_SCORE = 2.0
# Nor does less than this, after a baseline with no noise at all to set a threshold by.
SILENT_SCORE = 4.3
# Where the factors come in bursts, evidence just above the noise is more common than its body suggests. From
# this level on, this width of scores takes as many times more evidence as the factors are bursty.
SHOULDER, SHOULDER_WIDTH = 4.3, 1.0
# An alarm is absorbed once its evidence is this many thresholds, or after this many steps of gathering more.
CLEAR_THRESHOLDS, GATHER_STEPS = 2.0, 8
# An episode ends when its change has not moved for this long.
CALM_STEPS = 12
# A run shorter than this has too few scores to show their tail, and its noise is known only roughly. Evidence then
# follows Student's law, with this many degrees of freedom per step.
YOUNG_STEPS, FREEDOM_PER_STEP = 500, 0.7
# At each step it has about this many chances to be high: per channel, and besides.
CHANCES_PER_CHANNEL, MORE_CHANCES = 2, 20


class ScanMonitor:
    """Finds steps, drift, oscillation and growing variance in any channels, and says in which. See docs/scan.md."""

    kind = "scan"
    reads_gaps = reads_statuses = True

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._context: Context | None = None

    def prepare(self, context: Context) -> None:
        self._context = context

    def fit(self, baseline: pd.DataFrame) -> None:
        names = [str(name) for name in baseline.columns]
        context = self._context if self._context and list(self._context.channels) == names else None
        self._is_status = np.array([name in context.statuses if context else is_status(name) for name in names])
        self._names = [name for name, status in zip(names, self._is_status, strict=True) if not status]
        self._elements = context.elements if context else tuple(map(element_of, self._names))
        self._episodes: dict[Episode, Change] = {}
        self._gathering: tuple[Episode, Sighting] | None = None
        self._overtaken = False
        self._unexplained: Floats | None = None
        rows = baseline.to_numpy(float)[-2 * MAX_STEPS :]
        head = max(int(HEAD_SHARE * len(rows)), min(len(rows), 5))
        self._scanner = scanner = Scanner(self._follower_of(rows, head, context.noise if context else np.nan))
        scores = []
        for values in rows[head:]:
            scanner.advance(self._meters_of(values))
            scores.append(scanner.strongest_step)
            scanner.learn(trusted=True)
        scanner.refit()
        self._changes = KnownChanges(scanner)
        # Noise alone would pass this level in most steps.
        noisy = np.quantile(scores or [0], 0.95) > np.sqrt(1 + np.log(scanner.channels))
        self._least = LEAST_SCORE if noisy else SILENT_SCORE
        self._held_out = np.maximum(_as_if_mature(np.array(scores)), self._least)

    def held_out_scores(self) -> Floats:
        return self._held_out

    @property
    def least_threshold(self) -> float:
        scanner = self._scanner
        if scanner.step >= YOUNG_STEPS or not self._context:
            return 0.0
        chance = self._context.alarm_budget_per_1000 / 1000 / (CHANCES_PER_CHANNEL * scanner.channels + MORE_CHANCES)
        return -float(stdtrit(FREEDOM_PER_STEP * scanner.step, chance / 2))

    def score(self, values: Floats) -> float:
        self._scanner.advance(values if self._plain else self._meters_of(values))
        self._unexplained = left = self._changes.review()
        return self._as_score(self._scanner.strongest if left is None else left.max())

    def learn(self, values: Floats, quiet: bool) -> None:
        if quiet and self._unexplained is None and not self._changes.stirring:
            self._scanner.learn()

    def explain(self, episode: Episode) -> Finding | None:
        if episode.absorbed:
            return None
        suspects = self._best_sighting(episode).suspects
        return Finding(self._elements[suspects[0]], channels=tuple(self._names[channel] for channel in suspects))

    def absorb(self, episode: Episode) -> bool:
        sighting = self._best_sighting(episode)
        unclear = sighting.strength.max() < CLEAR_THRESHOLDS * episode.threshold
        in_sight = sighting.age(self._scanner.step) < AGES - 1
        if unclear and in_sight and episode.age < GATHER_STEPS and not self._overtaken:
            return False
        self._episodes[episode] = self._changes.add(sighting, episode.threshold)
        return True

    def ended(self, episode: Episode) -> bool:
        change = self._episodes.get(episode)
        if change is None or self._scanner.step - change.moved < CALM_STEPS:
            return False
        del self._episodes[episode]
        return True

    def _as_score(self, evidence: float) -> float:
        if evidence <= SHOULDER:
            return evidence if evidence > self._least else self._least
        stretch = self._follower.model.burstiness
        return evidence - (stretch - 1) * min((evidence - SHOULDER) / stretch, SHOULDER_WIDTH)

    def _follower_of(self, rows: Floats, head: int, stated_noise: Floats | float) -> Follower:
        """A first model of the head of the baseline. Only what each meter can resolve is taken from all of it."""
        meters, statuses = rows[:, ~self._is_status], fill_gaps(rows[:, self._is_status])
        filled = fill_gaps(meters)
        self._copies, self._status = Copies(filled), statuses[0]
        self._plain = not self._copies and not self._is_status.any()
        floors = Floors(self._copies.subtract(meters), self._names, np.fmax(stated_noise, self._copies.least_noise))
        guessed = without_operations(self._copies.subtract(filled[:head]), statuses[:head])
        unseen = np.asarray(np.isnan(meters[:head]).all(axis=0))
        self._follower = follower = Follower(guessed, unseen, floors, random_stream(0, "scan"))
        if (np.isnan(meters[:head]) & ~unseen).any() or np.ptp(statuses[:head], axis=0).any():
            # The model fills gaps and measures operations far better than the guess that it was fitted on.
            for _ in range(MENDING_ROUNDS):
                follower.begin_again(guessed[:1], unseen)
                self._status = statuses[0]
                for values in rows[1:head]:
                    follower.advance(self._meters_of(values))
                follower.refit(0)
        return follower

    def _meters_of(self, values: Floats) -> Floats:
        status = values[self._is_status]
        changed = np.abs(status - self._status) > 0
        if changed.any():
            self._follower.operate(changed)
            self._status = np.where(changed, status, self._status)
        return self._copies.subtract(values[~self._is_status])

    def _best_sighting(self, episode: Episode) -> Sighting:
        """The strongest evidence of the episode so far."""
        scanner = self._scanner
        strength = scanner.strength() if self._unexplained is None else self._unexplained
        if not self._gathering or self._gathering[0] is not episode:
            self._gathering, self._overtaken = (episode, sight(scanner, strength)), False
        elif strength.max() > self._gathering[1].strength.max():
            sighting = sight(scanner, strength)
            # What began after the alarm is another event, and gets its own once this one is absorbed.
            self._overtaken = sighting.onset is not None and sighting.age(scanner.step) < episode.age
            if not self._overtaken:
                self._gathering = episode, sighting
        return self._gathering[1]


def _as_if_mature(scores: Floats) -> Floats:
    """Scale down the stretches of the tail in which a younger model scored higher than the last one does."""
    stretches = np.array_split(scores, min(max(len(scores) // 80, 1), 6))
    if len(stretches) == 1:
        return scores
    mature = float(np.median(scores[len(scores) // 2 :]))
    return np.concatenate([part * min(mature / max(float(np.median(part)), 1e-9), 1) for part in stretches])
