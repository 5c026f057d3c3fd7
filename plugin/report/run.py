"""The page of one run."""

import json
import re
import tomllib
from pathlib import PureWindowsPath

from gridsentry.base.wording import counted
from gridsentry.report import verdict
from gridsentry.report.audit import audit_section
from gridsentry.report.gallery import Gallery
from gridsentry.report.page import TEMPLATES, Table, render_page
from gridsentry.report.published import published_section
from gridsentry.report.score_table import score_tables
from gridsentry.results.audits import baseline_audit
from gridsentry.results.caveats import limitations, omissions
from gridsentry.results.narrative import Narrative, is_narrated
from gridsentry.results.places import Places
from gridsentry.results.result import Result
from gridsentry.results.verdicts import strays
from gridsentry.results.wording import duration_text, moment_text, steps_text

# A scenario may list 10,000 events, and a monitor as many factors.
MAX_SCENARIO_CHARACTERS, MAX_SETTING_CHARACTERS = 200_000, 300
# The rest are in the table of detections.
MAX_INCIDENTS = 200
# The folders of an absolute path in a TOML string.
_FOLDERS = re.compile(r'(?<=[ \[]")(?:/|[A-Za-z]:\\|\\\\)[^"\n]*[/\\]')


def report_html(result: Result) -> str:
    """The whole report, as one page that needs no network and no other file."""
    narrative = Narrative(result) if is_narrated(result) else None
    accounts = narrative.accounts(MAX_INCIDENTS) if narrative else []
    gallery = Gallery(result, [account.incident for account in accounts])
    # In the order in which they get their share of the page's size.
    timeline, heat_map, grid, close_ups = gallery.timeline(), gallery.heat_map(), gallery.grid(), gallery.close_ups()
    scores, methods = gallery.scores(), gallery.methods()
    anchors = {row: picture.anchor for row, picture in close_ups.items()}
    detections, audit = result.detections, baseline_audit(result.tables)
    scored = result.summary["scored"]
    # A page that is forwarded should not say where its author keeps files.
    scenario = _FOLDERS.sub("", result.scenario or "")
    return render_page(
        TEMPLATES / "run.html.jinja",
        _title(tomllib.loads(scenario), result.summary.get("feed")),
        _subtitle(result),
        published=published_section(result),
        narrative=narrative,
        accounts=accounts,
        anchors=anchors,
        headline=verdict.headline(result) if scored or not narrative else "",
        notices=list(limitations(result)),
        omissions=list(omissions(result)),
        notes=result.summary.get("notes", []),
        repaired=result.summary.get("repaired", []),
        tiles=list(verdict.tiles(result)) if scored else [],
        events=list(verdict.event_tables(result, anchors)),
        scored=scored,
        strays=verdict.detection_list(strays(result), anchors),
        excused=verdict.detection_list(detections[detections["verdict"] == "excused"], anchors),
        audit=None if audit is None else audit_section(audit, Places(result.tables)),
        score_tables=list(score_tables(result)),
        timeline=timeline,
        scores=scores,
        heat_map=heat_map,
        grid=grid,
        close_ups=list(close_ups.values()),
        detections=len(detections),
        methods=methods,
        left_out=gallery.left_out,
        settings=_settings(result),
        scenario=_cut(scenario, MAX_SCENARIO_CHARACTERS),
        versions=result.summary["versions"],
    )


def _title(scenario: dict, feed: dict | None) -> str:
    if feed:
        source = feed["source"]
        return f"Watch of {source if '://' in source else PureWindowsPath(source).name}"
    if scenario.get("description"):
        return scenario["description"]
    if files := scenario.get("recordings"):
        return f"Replay of {files[0]}" + (f" and {len(files) - 1:,} more" if files[1:] else "")
    return f"Run on {scenario['grid']}" if "grid" in scenario else "Monitoring run"


def _subtitle(result: Result) -> str:
    summary, time = result.summary, result.time
    parts = [counted(summary["steps"], "step"), counted(result.measurements.shape[1], "channel")]
    if summary["step_seconds"]:
        parts[0] += f" of {duration_text(summary['step_seconds'])}"
    if "buses" in result.tables:
        parts.append(f"grid of {len(result.tables['buses']):,} buses")
    if time is not None and time.count():
        parts.append(" to ".join(map(moment_text, time.dropna().iloc[[0, -1]])))
    return " · ".join(parts)


def _settings(result: Result) -> Table:
    summary = result.summary
    rows = [
        [
            "Baseline",
            f"the first {steps_text(result, summary['baseline_steps'])}; monitors learn there and raise nothing",
        ],
        [
            "Alarm budget",
            f"{counted(summary['alarm_budget_per_1000'], 'false alarm')} per 1000 quiet steps and monitor",
        ],
        ["Seed", str(summary["seed"])],
    ]
    if summary["factors"]:
        rows.append(["Factors", _cut(", ".join(summary["factors"]), MAX_SETTING_CHARACTERS)])
    for name, monitor in summary["monitors"].items():
        settings = {"kind": monitor["kind"], **(monitor["parameters"] or {})}
        texts = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items() if value is not None
        )
        rows.append([f"Monitor {name}", ", ".join(_cut(text, MAX_SETTING_CHARACTERS) for text in texts)])
    return Table(["setting", "value"], rows)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… (cut short)"
