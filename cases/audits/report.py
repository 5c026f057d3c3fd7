"""The page of an audit."""

from pathlib import Path

from gridsentry.base.wording import counted, figure_text
from gridsentry.cases.audits.result import CORRECTED_GRID, CORRECTED_MAP, AuditResult
from gridsentry.channels import measure_of
from gridsentry.report.audit import audit_section
from gridsentry.report.page import Table, render_page

TEMPLATE = Path(__file__).parent / "templates" / "audit.html.jinja"


def audit_html(result: AuditResult) -> str:
    summary = result.summary
    return render_page(
        TEMPLATE,
        f"Audit of {result.name}",
        f"{counted(summary['meters'], 'meter')} · {summary['steps']:,} of {counted(summary['rows'], 'row')} used",
        audit=audit_section(result.table, result.places),
        warnings=summary["warnings"],
        notes=summary["notes"],
        spreads={
            name: f"{figure_text(100 * summary[key])}%" if summary[key] else "none seen"
            for name, key in (("Gains of power meters", "gain_spread"), ("Impedances of lines", "impedance_spread"))
        },
        noise=_noise(result),
        corrected_map=CORRECTED_MAP,
        corrected_grid=CORRECTED_GRID,
    )


def _noise(result: AuditResult) -> Table:
    tag = result.places.tag
    rows = [
        [str(measure), f"{len(own):,}", figure_text(own.median()), figure_text(own.max()), tag(str(own.idxmax()))]
        for measure, own in result.noise.dropna().groupby(measure_of)
        if measure
    ]
    note = "The standard deviation of one reading about its lasting error, in the channel's unit."
    return Table(["quantity", "meters", "median noise", "largest", "at"], rows, note)
