"""The loop of a watch: take what has come, align it, score it, save, and only then tell.

An alert is saved with the state that raised it, then logged, then handed out. A restart hands out the saved alerts
that the log lacks, and goes on after the step that raised them. So none is lost, and none comes twice.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.base.interrupts import uninterrupted
from gridsentry.base.notes import Notes
from gridsentry.cases.live.alerts import AlertLog, Alerts
from gridsentry.cases.live.aligner import Aligner, Steps
from gridsentry.cases.live.intake import Intake
from gridsentry.cases.live.learning import Draft, Learning
from gridsentry.cases.live.liveness import Pace, Silence
from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.saved import WATCH, stored_tables
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.tables.times import SECOND
from gridsentry.sentry import Sentry
from gridsentry.state.folder import Blocks, write_state
from gridsentry.state.stored import SENTRY, stored

logger = logging.getLogger(__name__)

# How long the loop sleeps when nothing has come, and how long it scores before it looks up again.
POLL_SECONDS, SLICE_SECONDS, SLICE_STEPS = 0.05, 0.25, 4096
# The state is saved this often, and a few times sooner after a rest. Saving and drafting take at most this share.
SAVE_SECONDS, SOONER_SECONDS, SOONER_SAVES, UPKEEP_SHARE = 10.0, 0.5, 10, 0.05
KEPT_EPISODES = 1000
# A baseline on a regular clock starts again after a gap of more than this share of it.
GAP_SHARE = 0.25


class Status(NamedTuple):
    """`trouble` says why the feed counts as lost, and `counts` what has been dropped or repaired."""

    steps: int
    baseline_steps: int
    channels: int
    time: Any
    alerts: int
    open_alerts: int
    trouble: str | None
    is_behind: bool
    counts: dict[str, int]


class Service:
    """Until the baseline is there, `sentry` is that of the latest draft, if any, and `plan` is None."""

    def __init__(self, folder: Path, intake: Intake, learning: Learning, tell: Callable[[str], object]) -> None:
        self._folder, self._intake, self._learning, self._tell = folder, intake, learning, tell
        self._settings, now = learning.settings, time.monotonic()
        self.plan: Plan | None = None
        self.sentry: Sentry | None = None
        self.uses_instances = False
        self._aligner: Aligner | None = None
        self._tables: dict[str, Any] = {}
        self._alerts, self._log = Alerts(), AlertLog(folder)
        self._counts: Counter[str] = Counter()
        self._silence, self._pace = Silence(self._settings.silence_seconds, now), Pace(intake.name, now)
        # The steps that wait for their score, the number of the next, and the time of the last.
        self._ready = Steps(np.zeros(0, np.int64), np.zeros((0, 0)))
        self._step, self._time = 0, None
        self._losses: list[dict[str, Any]] = []
        # When the feed was last heard, by the calendar, and whether nobody has listened for a while since.
        self._heard_at, self._after_gap = time.time(), False
        self._drafted, self._draft_due, self._resampled_period = 0, now, 0
        self._is_changed, self._saved_at, self._save_seconds, self._sooner_saves = True, now, 0.0, float(SOONER_SAVES)

    def open(self, saved: Mapping[str, Any] | None, sentry: Sentry | None) -> None:
        """`sentry` is the saved one, if the state has a plan."""
        if saved:
            self._counts, self._losses = Counter(saved["counts"]), saved["losses"]
            self._silence.waits, self._heard_at = saved["waits"], saved["heard_at"]
            self._after_gap, self._resampled_period = not self._intake.waits, saved["resampled_period"]
            self._alerts.restore(
                saved["alerts"], [one for one in sentry.episodes if one.outcome == "open"] if sentry else []
            )
        if saved and sentry:
            self._start(Plan(**saved["plan"]), sentry, saved["tables"]).restore(saved["aligner"], time.monotonic())
            self._ready, self._step, self._learning.notes = (
                Steps(**saved["ready"]),
                saved["step"],
                Notes(**saved["notes"]),
            )
            logger.info("Going on after step %d.", self._step - 1)
        self._intake.open(saved and saved["intake"], self.plan)
        self._alerts.outbox = self._log.lacking(self._alerts.outbox)
        self._hand_out()

    def run(self, stop: Event, on_status: Callable[[Status], object]) -> None:
        """Until the feed ends or `stop` is set. A request to stop waits for the state to be saved."""
        try:
            while not stop.is_set():
                with uninterrupted():
                    is_busy = self._turn(time.monotonic())
                on_status(self.status())
                if not is_busy and self._intake.is_over:
                    break
                if not is_busy:
                    stop.wait(POLL_SECONDS)
        except KeyboardInterrupt:
            self._shut_down()
            raise
        self._shut_down()

    def status(self) -> Status:
        alerts, sentry = self._alerts, self.sentry
        return Status(
            steps=sentry.steps_seen if sentry else 0,
            baseline_steps=self._learning.baseline_steps,
            channels=len(sentry.channels) if sentry else 0,
            time=self._time,
            alerts=alerts.count,
            open_alerts=len(alerts.open),
            trouble=alerts.open[alerts.loss]["cause"] if alerts.loss else None,
            is_behind=self._pace.is_behind,
            counts=dict(self._counts + self._intake.counts),
        )

    def state(self) -> dict[str, Any]:
        learning, ready = self._learning, self._ready
        first = self.sentry.steps_seen if self.sentry else 0
        return {
            "source": self._intake.name,
            "settings": self._settings.model_dump(mode="json", exclude_none=True),
            "uses_instances": self.uses_instances,
            "map": learning.tag_map,
            "notes": vars(learning.notes),
            "plan": self.plan and vars(self.plan),
            "tables": self._tables,
            "intake": self._intake.state(),
            "aligner": self._aligner and self._aligner.state(),
            "ready": {"ticks": Blocks(ready.ticks, first), "values": Blocks(ready.values, first)},
            "step": self._step,
            "alerts": self._alerts.state(),
            "losses": self._losses,
            "counts": self.status().counts,
            "waits": self._silence.waits,
            "heard_at": self._heard_at,
            "resampled_period": self._resampled_period,
        }

    def _turn(self, now: float) -> bool:
        """Returns whether there is more to do at once."""
        intake = self._intake
        if not len(self._ready.ticks):
            self._take(now)
        is_fitted = self._score(now + max(SLICE_SECONDS, self._save_seconds))
        self._pace.look(now, intake.backlog, intake.waits)
        if self._alerts.outbox or is_fitted or (self._is_changed and self._is_time_to_save()):
            self._save()
        if self.plan and self.sentry and len(errors := self.sentry.errors) == len(self.sentry.monitors):
            name, error = next(iter(errors.items()))
            raise InputError(f"No monitor is left to watch with. {name!r} was stopped, and raised {error}")
        return bool(len(self._ready.ticks)) or not (intake.is_idle or intake.is_over)

    def _take(self, now: float) -> None:
        intake, gathered = self._intake, self._intake.gathered
        arrivals = intake.take()
        is_news = intake.gathered > gathered
        self._is_changed |= is_news or bool(arrivals)
        if is_news and self._after_gap:
            self._after_gap, seconds = False, self._learning.baseline_steps * self._resampled_period / SECOND
            if seconds and time.time() - self._heard_at > GAP_SHARE * seconds:
                logger.warning("The baseline starts again, since its gap would be too long to learn from.")
                intake.forget(gathered)
        if self._aligner is None and intake.gathered and (intake.is_over or self._is_time_to_draft(now)):
            arrivals = self._draft()
        if self._aligner:
            is_news |= self._align(self._aligner, arrivals, now)
        if is_news:
            self._silence.hear(now)
            self._heard_at = time.time()
            if self._alerts.loss:
                self._losses[-1]["stop"] = self._step
                self._alerts.regain_feed(self._step, self._now_label())
        elif len(self._ready.ticks):
            return
        elif intake.trouble:
            self._after_gap = True
            self._lose_feed(intake.trouble)
        elif intake.is_idle and not intake.is_over and (seconds := self._silence.seconds(now)):
            self._lose_feed(f"{intake.name} has brought no new reading for {seconds:.0f} seconds.")

    def _is_time_to_draft(self, now: float) -> bool:
        gathered = self._intake.gathered
        return gathered != self._drafted and (now >= self._draft_due or gathered >= 2 * self._drafted)

    def _draft(self) -> list[Arrival]:
        began = time.monotonic()
        draft, self._drafted = self._learning.draft(self._intake), self._intake.gathered
        self._draft_due = time.monotonic() + min((time.monotonic() - began) / UPKEEP_SHARE, SAVE_SECONDS) / 4
        self._is_changed = True
        if draft and draft.is_ready:
            self._start(draft.plan, draft.sentry, stored_tables(draft.tables))
            return self._intake.follow(draft.plan)
        if draft:
            self._preview(draft)
        return []

    def _preview(self, draft: Draft) -> None:
        """So that the state has something to report on."""
        table, self.sentry, self._tables = draft.table, draft.sentry, stored_tables(draft.tables)
        self._resampled_period = draft.plan.period * (draft.plan.steps == "resampled")
        for step, values in enumerate(table.values.to_numpy()[: self._learning.baseline_steps - 1]):
            self._time = None if table.time is None else table.time[step]
            draft.sentry.update(step, values, self._time)

    def _start(self, plan: Plan, sentry: Sentry, tables: dict[str, Any]) -> Aligner:
        self.plan, self.sentry, self._tables, settings = plan, sentry, tables, self._settings
        self._alerts.tags = {name: plan.tags[column] for name, column in zip(plan.channels, plan.columns, strict=True)}
        self._silence.step_seconds = plan.period / SECOND * (plan.clock != "none")
        self._aligner = Aligner(plan, settings.ignore, self._counts, settings.wait_seconds, self._silence.patience)
        return self._aligner

    def _align(self, aligner: Aligner, arrivals: list[Arrival], now: float) -> bool:
        """Returns whether the feed's time has moved on."""
        intake, newest = self._intake, aligner.timekeeper.newest
        if arrivals and self._after_gap:
            self._after_gap = False
            aligner.note_gap()
            if self.plan and self.plan.clock == "arrival":
                # Its times are labels, so only the numbers of the steps can show the gap.
                self._step += int(max(time.time() - self._heard_at, 0) * SECOND / self.plan.period) + 1
        aligner.add(arrivals, now, intake.is_idle, intake.is_over)
        steps = aligner.release(now, intake.is_idle, intake.is_within_line, intake.is_over)
        if len(self._ready.ticks):
            steps = Steps(np.append(self._ready.ticks, steps.ticks), np.vstack([self._ready.values, steps.values]))
        self._ready = steps
        return aligner.timekeeper.newest > newest

    def _score(self, until: float) -> bool:
        """Returns whether the monitors have just been fitted."""
        (ticks, values), sentry, done = self._ready, self.sentry, 0
        if not (len(ticks) and sentry and self.plan):
            return False
        was_learning = sentry.steps_seen < self._learning.baseline_steps
        for label in self.plan.labels(ticks[:SLICE_STEPS]):
            self._alerts.follow(self._step, label, sentry.update(self._step, values[done], label))
            self._step, self._time, done = self._step + 1, label, done + 1
            if time.monotonic() > until:
                break
        self._ready, self._is_changed = Steps(ticks[done:], values[done:]), True
        return was_learning and sentry.steps_seen >= self._learning.baseline_steps

    def _lose_feed(self, cause: str) -> None:
        if not self._alerts.loss:
            self._alerts.lose_feed(self._step, self._now_label(), cause)
            loss = {"start": self._step, "stop": None, "at": time.time(), "cause": cause}
            self._losses = [*self._losses[1 - KEPT_EPISODES :], loss]

    def _now_label(self) -> Any:
        """A feed that is lost has no time of its own."""
        return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())

    def _is_time_to_save(self) -> bool:
        waited = time.monotonic() - self._saved_at
        is_early = self._intake.is_idle and self._sooner_saves + waited / SAVE_SECONDS >= 1
        return waited > max(SOONER_SECONDS if is_early else SAVE_SECONDS, self._save_seconds / UPKEEP_SHARE)

    def _save(self) -> None:
        began, sentry = time.monotonic(), self.sentry
        if sentry:
            sentry.forget_episodes(KEPT_EPISODES)
        write_state(self._folder, {SENTRY: sentry and stored(sentry.snapshot()), WATCH: self.state()})
        self._sooner_saves = max(min(self._sooner_saves + (began - self._saved_at) / SAVE_SECONDS, SOONER_SAVES) - 1, 0)
        self._saved_at, self._is_changed = time.monotonic(), False
        self._save_seconds = self._saved_at - began
        self._hand_out()

    def _hand_out(self) -> None:
        if lines := self._alerts.outbox:
            self._log.make_room()
            for line in lines:
                self._log.add(line)
                self._tell(line)
            self._log.sync()
            self._alerts.outbox, self._is_changed = [], True

    def _shut_down(self) -> None:
        """What a feed has already brought would not come again, so it is saved, though not yet scored."""
        intake = self._intake
        with uninterrupted():
            intake.close()
            while not intake.waits and not intake.is_over:
                self._take(time.monotonic())
                if intake.is_idle:
                    break
            self._save()
