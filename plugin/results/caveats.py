"""What was left out, repaired or warned about in a run, in sentences."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gridsentry.base.notes import Notes
from gridsentry.base.wording import counted
from gridsentry.results.audits import baseline_audit, mistake_rows
from gridsentry.results.clock import Clock
from gridsentry.results.formats import FORMAT_1_NOTE
from gridsentry.results.places import Places
from gridsentry.results.result import Result
from gridsentry.results.verdicts import NAMES_SHOWN

# These are left as they are, so they are no repairs.
_ONLY_REPORTED = ("no factor mends it", "the model does not fit here")


def attach_notes(result: Result, notes: Notes, files: Iterable[Path]) -> None:
    """Put into the summary what was said on the way, and what the audit of the baseline has repaired."""
    notes.add_to(result.summary, files)
    audit = baseline_audit(result.tables)
    rows = [] if audit is None else mistake_rows(audit, Places(result.tables))
    result.summary["repaired"] = [
        f"{element}: {finding}." for _, element, finding, _ in rows if not any(one in finding for one in _ONLY_REPORTED)
    ]


def limitations(result: Result) -> Iterator[str]:
    """Whatever limits what this run can show."""
    summary, held = result.summary, len(result.scores)
    steps, baseline = summary["steps"], summary["baseline_steps"]
    if not summary["complete"]:
        yield f"This run is incomplete: it stopped after {counted(steps, 'step')}. All figures cover only those."
    if summary["monitors"] and steps <= baseline:
        yield f"Monitors learn from the first {baseline:,} steps and raise nothing there. The run has {steps:,}."
    for name, monitor in summary["monitors"].items():
        if monitor["error"]:
            yield f"Monitor {name} was stopped, and found nothing from then on. It raised {monitor['error']}"
        elif steps > baseline and result.scores[f"{name}.score"].isna().all():
            yield f"Monitor {name} gave no score at any step{' that was kept' * (held < steps)}."
    if summary["scored"] and summary["format"] == 1:
        yield FORMAT_1_NOTE
    yield from summary.get("warnings", ())
    if held < steps:
        yield f"Only the last {held:,} of {steps:,} steps were kept, and are plotted. The counts cover all of them."


def omissions(result: Result) -> Iterator[str]:
    """The readings that were missing, and those that the monitors did not learn from."""
    summary, clock, places = result.summary, Clock(result), Places(result.tables)
    if gaps := summary["missing_steps"]:
        steps = counted(summary["steps"], "step")
        yield f"Gaps: {gaps:,} of {steps} had no readings. Only their loss can be reported there."
    unread = result.measurements.columns[result.measurements.isna().all()]
    if len(result.measurements) and len(unread):
        names = ", ".join(map(places.tag, unread[:5])) + (", …" if len(unread) > 5 else "")
        yield f"{counted(len(unread), 'channel')} had no reading at all: {names}"
    if stretches := summary.get("left_out", []):
        texts = [
            f"{places.tag(one['channel'])} read {one['reading']:g} {clock.stretch(one['start'], one['stop'])}"
            for one in stretches[:NAMES_SHOWN]
        ]
        texts += ["and more, as summary.json lists"] * (len(stretches) > NAMES_SHOWN)
        yield f"Left out of the baseline, as no normal operation: {'; '.join(texts)}."
