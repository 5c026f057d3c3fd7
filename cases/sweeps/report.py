"""The page of a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from gridsentry.base.wording import counted
from gridsentry.cases.sweeps import plots
from gridsentry.cases.sweeps.bootstrap import FEW_SEEDS
from gridsentry.cases.sweeps.contenders import Contender, is_event_key
from gridsentry.cases.sweeps.credits import credit_notes
from gridsentry.cases.sweeps.league import PER_1000
from gridsentry.cases.sweeps.sizes import DETECTABLE_SHARE
from gridsentry.cases.sweeps.table import run_rows
from gridsentry.cases.sweeps.thresholds import AS_RUN
from gridsentry.cases.sweeps.values import setting_text, value_text
from gridsentry.cases.sweeps.wording import TITLES, league_flaws, league_text
from gridsentry.report.figures import HALF, Picture, picture
from gridsentry.report.page import Cell, Table, render_page
from gridsentry.results.flaws import flaws_text
from gridsentry.results.formats import FORMAT_1_NOTE

if TYPE_CHECKING:
    from gridsentry.cases.sweeps.saved import Sweep

TEMPLATE = Path(__file__).parent / "templates" / "sweep.html.jinja"
# Bounds on the page, whatever the size of the sweep.
MAX_ROWS, MAX_FAILURES, MAX_PLOTTED_GROUPS, MAX_LINES, MAX_MAPS = 200, 50, 6, 12, 12
# Fewer false alarms allowed in all quiet steps together earn a warning.
FEW_ALARMS = 10
# The second league at equal rates allows this many times the budget.
LOOSE_BUDGETS = 5
# More columns than these would run off the page.
MAX_COLUMNS = 11
MAP_SIZE = (HALF[0], 4.0)
_COSTS = (TITLES["false_alarms_per_1000"], TITLES["stuck_alarms"])


def report_html(sweep: Sweep) -> str:
    design, groups = sweep.design, sweep.groups()
    everyone = [one for rivals in groups for one in rivals]
    budget = min((one.tally.budget for one in everyone), default=1.0)
    can_move = any(one.tally["logged_events"].any() and one.tally["logged_quiet_steps"].any() for one in everyone)
    failures = sweep.failures()
    failed = [[str(run), reason] for run, reason in islice(failures, MAX_FAILURES)]
    last_seed = design.first_seed + design.seeds - 1
    return render_page(
        TEMPLATE,
        f"Sweep of {sweep.name}",
        f"{counted(design.run_count, 'run')}: seeds {design.first_seed} to {last_seed}"
        + (f", times {counted(design.setting_count, 'setting')}" if design.vary else ""),
        varied={key: ", ".join(map(value_text, values)) for key, values in design.vary.items()},
        pooled_keys=[key for key in design.vary if is_event_key(key)],
        notices=list(_notices(sweep, everyone, len(failed) + sum(1 for _ in failures))),
        league=_league(groups, None) if groups else None,
        flaws=[flaws_text(*flawed) for flawed in islice(league_flaws(groups).items(), MAX_FAILURES)],
        by_event=_league_by_event(sweep, groups),
        by_kind=_by_kind(groups),
        equal_rates={f"{rate:g}": _league(groups, rate) for rate in (budget, LOOSE_BUDGETS * budget) if can_move},
        few_alarms=any(one.tally["quiet_steps"].sum() * budget / PER_1000 < FEW_ALARMS for one in everyone),
        check=_check(groups),
        curves=[(setting_text(rivals[0].group), _curves(rivals[:MAX_LINES])) for rivals in groups[:MAX_PLOTTED_GROUPS]],
        maps=[drawn for one in everyone[:MAX_MAPS] if (drawn := _map(one))],
        detectable=f"{DETECTABLE_SHARE:.0%}",
        failures=Table(["run", "reason"], failed),
    )


def _notices(sweep: Sweep, everyone: Sequence[Contender], failed: int) -> Iterator[str]:
    design, groups = sweep.design, sweep.groups()
    if sweep.format == 1:
        yield FORMAT_1_NOTE
    if missing := sum(not run_rows(sweep.folder, run) for run in design.runs()):
        remedy = "Only the release that began it can go on." if sweep.format == 1 else "The same command goes on."
        yield f"The sweep is not finished: {counted(missing, 'run')} to go. {remedy}"
    if failed:
        yield (
            f"{counted(failed, 'run')} failed: see the end of this page. A monitor's figures leave out the runs "
            "that it did not finish, so they may not be of the same seeds as another's."
        )
    yield from credit_notes(sweep.folder, design)
    if any(one.tally.events.total() < one.tally["events"].sum() for one in everyone):
        yield (
            "Some events start so close together that one's alarm may find another. The league counts them, but the "
            "shares by kind and by size, and the maps, hold only the events that came alone."
        )
    if design.seeds == 1:
        yield "One seed gives no intervals."
    elif design.seeds < FEW_SEEDS:
        yield f"Intervals from {design.seeds} seeds are rough, and the paired ones too narrow. Use {FEW_SEEDS} or more."
    if len(everyone) > MAX_MAPS or len(groups) > MAX_PLOTTED_GROUPS:
        yield (
            f"Plots show the first {MAX_PLOTTED_GROUPS} settings and {MAX_LINES} monitors, and there are at most "
            f"{MAX_MAPS} maps. From Python, Sweep(folder) gives them all."
        )


def _league(groups: Sequence[Sequence[Contender]], rate: float | None) -> list[Table]:
    """One table; or, if that is too wide, one of the hits and one of what they cost."""
    shown = groups[: max(1, MAX_ROWS // len(groups[0]))]
    header, rows = league_text(shown, rate)
    note = f"The first {len(shown):,} of {len(groups):,} settings." if len(shown) < len(groups) else ""
    cells = [
        [Cell(text, bounds.replace(" ", "\N{NO-BREAK SPACE}"), "bad" if flawed else "") for text, bounds, flawed in row]
        for row in rows
    ]
    keys = len(groups[0][0].group) + 1
    costs = [column for column, title in enumerate(header) if column >= keys and title in _COSTS]
    edges = [keys, *(costs[:1] if len(header) > MAX_COLUMNS else ()), len(header)]
    return [
        Table(header[:keys] + header[first:stop], [row[:keys] + row[first:stop] for row in cells], note, keys)
        for first, stop in pairwise(edges)
    ]


def _league_by_event(sweep: Sweep, groups: Sequence[Sequence[Contender]]) -> dict[str, list[Table]]:
    """For each varied key of the events, the league under each of its values."""
    keys = [key for key in sweep.design.vary if is_event_key(key) and groups]
    return {key: _league(sweep.groups([*groups[0][0].group, key]), None) for key in keys}


def _by_kind(groups: Sequence[Sequence[Contender]]) -> Table | None:
    everyone = [one for rivals in groups for one in rivals][:MAX_ROWS]
    kinds = sorted({event.kind for one in everyone for event, _ in one.tally.events})
    if len(kinds) < 2:
        return None

    def cell(one: Contender, kind: str) -> Cell:
        alike = [(number, found) for (event, found), number in one.tally.events.items() if event.kind == kind]
        events, hits = sum(number for number, _ in alike), sum(number for number, found in alike if found)
        return Cell(f"{hits / events:.0%}", f"{hits:,} of {events:,}") if events else Cell("–")

    rows = [[Cell(one.full_label), *(cell(one, kind) for kind in kinds)] for one in everyone]
    return Table(["monitor", *(kind.replace("_", " ") for kind in kinds)], rows, numbers_from=1)


def _check(groups: Sequence[Sequence[Contender]]) -> Table:
    """How close the derived episodes come to the real ones, at the threshold where both are known."""
    rows = []
    for one in [one for rivals in groups for one in rivals][:MAX_ROWS]:
        detected, false_alarms = one.tally.curve[:, :2, AS_RUN].sum(axis=0)
        counts = one.tally["detected"].sum(), detected, one.tally["false_alarms"].sum(), false_alarms
        rows.append([one.full_label, *(f"{count:,.0f}" for count in counts)])
    return Table(["monitor", "detected, as run", "derived", "false alarms, as run", "derived"], rows, numbers_from=1)


def _curves(rivals: Sequence[Contender]) -> list[Picture]:
    size = (HALF[0], HALF[1] + 0.12 * len(rivals))
    kinds = sorted({(event.kind, event.unit) for one in rivals for event, _ in one.tally.events})
    drawings = [
        (
            "Detections against false alarms",
            partial(plots.plot_trade_off, rivals),
            f"As the threshold moves{', with 95% bands' * (len(rivals) <= plots.MAX_BANDS)}. "
            "Markers: the real runs. Dotted: the budget.",
        ),
        (
            "Delay against false alarms",
            partial(plots.plot_delay_trade_off, rivals),
            "Likewise. A missed event counts as the longest delay allowed, so lower is better.",
        ),
        ("Delay", partial(plots.plot_delays, rivals), "Of all events, so a line ends at the share detected."),
        *(
            (
                f"Detection against size: {kind}",
                partial(plots.plot_sizes, rivals, kind, unit),
                "With binomial 95% bars.",
            )
            for kind, unit in kinds
        ),
    ]
    return [drawn for title, draw, caption in drawings if (drawn := picture(title, draw, caption, size))]


def _map(one: Contender) -> Picture | None:
    return picture(one.full_label, partial(plots.plot_smallest_steps, one), size=MAP_SIZE)
