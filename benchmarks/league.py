"""The league of docs/choosing-a-monitor.md: `python -m benchmarks.league` prints it, and `--update` puts it there."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import pandas as pd

from benchmarks import peers
from gridsentry.base.wording import figure_text
from gridsentry.cases import Sweep, load_scenario, sweep
from gridsentry.cases.sweeps.credits import credit_notes
from gridsentry.cases.sweeps.league import flaws_of, standings
from gridsentry.cases.sweeps.wording import TITLES, applicable, figure
from gridsentry.monitors.kinds import MONITOR_KINDS

PAGE = Path(__file__).parents[1] / "docs" / "choosing-a-monitor.md"
_ON_THE_PAGE = re.compile(r"(?<=<!-- league -->\n).*(?=<!-- end of league -->)", re.DOTALL)
CASES = ("faults-14", "faults-30", "faults-118")
# No monitor was tuned on these seeds.
FIRST_SEED, SEEDS = 8101, 4
MONITORS = [{"kind": kind} for kind in MONITOR_KINDS] + [
    {"kind": peer.__name__, "name": peer.name} for peer in peers.CHARTS + peers.LIBRARIES
]
_AS_RUN = (
    *("chance_hits", "located", "median_group_size", "diagnosed", "median_delay"),
    *("false_alarms_per_1000", "stuck_alarms", "quiet_time_in_alarm", "ms_per_step"),
)
COLUMNS = {"detected": TITLES["detected"], "at_equal_rate": "at an equal rate"} | {
    name: TITLES[name] for name in _AS_RUN
}
Figures = dict[str, dict[str, Any]]


def league_figures(study: Sweep, budget: float) -> Figures:
    """Each monitor's figures as it ran, the best first, with its share detected at the budget's measured rate."""
    (rivals,) = study.groups()
    equal = {one.monitor: figures["detected"] for one, figures in standings(rivals, budget)}
    return {
        one.monitor: applicable(one, figures) | {"at_equal_rate": equal[one.monitor], "flaws": flaws_of(one.tally)}
        for one, figures in standings(rivals, None)
    }


def table_lines(league: Figures) -> Iterator[str]:
    yield f"| monitor | {' | '.join(COLUMNS.values())} |"
    yield "|---|" + "--:|" * len(COLUMNS)
    for monitor, figures in league.items():
        name = f"**`{monitor}`**" if monitor in MONITOR_KINDS else monitor
        yield f"| {name} | {' | '.join(_cell(figures, column) for column in COLUMNS)} |"


def _cell(figures: dict[str, Any], column: str) -> str:
    if column == "at_equal_rate":
        return figure({"detected": figures[column]}, "detected").text
    # Only a monitor with a grid model gives a diagnosis.
    if column == "diagnosed" and not figures[column]:
        return figure_text(None)
    shown = figure(figures, column)
    text = str(shown) if column in ("detected", "false_alarms_per_1000") else shown.text
    return f"✗ {text}" if column in figures["flaws"] else text


def losses(league: Figures, budget: float) -> Iterator[str]:
    """A line for each of our monitors that has flaws, that a peer beats, or that breaks its budget."""
    theirs = pd.DataFrame({name: figures for name, figures in league.items() if name not in MONITOR_KINDS}).T
    for monitor in MONITOR_KINDS:
        own = league[monitor]
        faults = list(own["flaws"].values())
        if better := list(theirs.index[theirs["detected"] > own["detected"]]):
            faults.append(f"detects less than {_listed(better)}")
        if also := [
            name for name in theirs.index[theirs["at_equal_rate"] > own["at_equal_rate"]] if name not in better
        ]:
            faults.append(f"at an equal rate detects less than {_listed(also)}")
        if own["false_alarms_per_1000"] > budget:
            beyond_doubt = own["false_alarms_per_1000_low"] > budget
            faults.append("exceeds its budget" + ("" if beyond_doubt else ", though within its interval"))
        if faster := (theirs["ms_per_step"] < own["ms_per_step"]).sum():
            faults.append(f"is slower than {faster} of the {len(theirs)} peers")
        if faults:
            yield f"- `{monitor}` {'; '.join(faults)}."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def section(case: str, study: Sweep) -> str:
    budget = load_scenario(case).resolved_budget["alarm_budget_per_1000"]
    league = league_figures(study, budget)
    first, design = next(iter(league.values())), study.design
    facts = (
        f"{first['events']:,} events and {first['quiet_steps']:,} quiet steps, from seeds {design.first_seed} to "
        f"{design.first_seed + design.seeds - 1}. The budget is {budget:g} per 1000."
    )
    lost = list(losses(league, budget))
    parts = [f"### `{case}`", facts, "\n".join(table_lines(league)), *credit_notes(study.folder, design)]
    return "\n\n".join(parts + (["Where ours lose:", "\n".join(lost)] if lost else [])) + "\n"


@click.command()
@click.option("--seeds", type=click.IntRange(min=2), default=SEEDS, show_default=True, help="Runs of each campaign.")
@click.option("--jobs", type=int, default=2, show_default=True, help="Processes. Give each an idle core.")
@click.option("--out", type=Path, help="Keep the sweeps in this folder, and go on with those that it holds.")
@click.option("--update", is_flag=True, help=f"Also write the tables into docs/{PAGE.name}.")
def main(seeds: int, jobs: int, out: Path | None, update: bool) -> None:
    """Run our monitors and their peers over the bundled campaigns, and print the league as Markdown."""
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    sections = []
    with TemporaryDirectory() as scratch:
        for case in CASES:
            study = sweep(
                case,
                Path(out or scratch, case),
                seeds=seeds,
                first_seed=FIRST_SEED,
                overrides={"monitors": MONITORS},
                plugin_files=[peers.__file__],
                jobs=jobs,
                report=False,
            )
            for run, reason in study.failures():
                raise click.ClickException(f"{case} failed with {run}: {reason}")
            sections.append(section(case, study))
    text = "\n".join(sections)
    click.echo(text, nl=False)
    if update:
        PAGE.write_text(_ON_THE_PAGE.sub(lambda _: text, PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
