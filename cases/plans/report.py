"""The page of a plan."""

from functools import partial
from pathlib import Path

from gridsentry.base.wording import figure_text
from gridsentry.cases.plans import wording
from gridsentry.cases.plans.plots import plot_coverage, plot_gains
from gridsentry.cases.plans.result import CHECK, COVERAGE, Plan
from gridsentry.location.coverage import KINDS
from gridsentry.location.signatures import FAULT, LOAD, TRIP
from gridsentry.report.figures import WIDE, picture
from gridsentry.report.page import Table, render_page
from gridsentry.results.file_names import SCENARIO

TEMPLATE = Path(__file__).parent / "templates" / "plan.html.jinja"
MAP_SIZE, MOST_ROWS = (WIDE[0], 5.2), 200
MAPS = (
    ("The smallest load step that is found", KINDS[LOAD], "smallest_mw"),
    ("The smallest fault that is found", KINDS[FAULT], "smallest_mw"),
    ("The lines that a fault may be confused with", KINDS[FAULT], "group_size"),
    ("The trips that are found, and the lines that they may be confused with", KINDS[TRIP], "group_size"),
)


def plan_html(plan: Plan) -> str:
    coverage, summary = plan.coverage, plan.summary
    blind = coverage[~coverage["found"]].sort_values(["kind", "smallest_mw"], ascending=False, na_position="first")
    blind = blind.sort_values("kind", key=lambda kinds: kinds.map(list(KINDS.values()).index), kind="stable")
    blind_rows = [
        [wording.KIND_NAMES[one.kind][:-1], one.element, one.where or "", figure_text(one.smallest_mw)]
        for one in blind.head(MOST_ROWS).itertuples()
    ]
    return render_page(
        TEMPLATE,
        f"Meter plan for {plan.name}",
        f"{Path(plan.scenario.grid).name} · {summary['monitor']} · events of {wording.size_text(coverage)}",
        headline=repr(plan),
        warnings=summary["warnings"],
        size=wording.size_text(coverage),
        monitor=summary["monitor"],
        max_delay=plan.scenario.max_delay,
        is_three_phase="smallest_one_phase_mw" in coverage,
        placement=Table(wording.PLACEMENT_HEADER, wording.placement_rows(plan.placement, summary), numbers_from=3)
        if len(plan.placement)
        else None,
        gains=picture("What each one gains", partial(plot_gains, plan), "Stop where the curves go flat."),
        kinds=Table(wording.KIND_HEADER, wording.kind_rows(coverage), numbers_from=1),
        maps=[
            picture(title, partial(plot_coverage, plan, kind, column), size=MAP_SIZE) for title, kind, column in MAPS
        ],
        blind=Table(["event", "element", "where", "smallest found (MW)"], blind_rows, numbers_from=3),
        more_blind=len(blind) - len(blind_rows),
        check=Table(wording.CHECK_HEADER, wording.check_rows(plan.check)),
        files={"coverage": COVERAGE, "check": CHECK, "scenario": SCENARIO},
    )
