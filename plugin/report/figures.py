"""Plots as pictures within a page: `picture("Title", lambda ax: plot_x(result, ax=ax))`.

They are SVG, so that they stay sharp in print and the browser's fonts can show names in any script.
"""

import logging
import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from threading import Lock

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from gridsentry.plots.style import NothingToPlot

logger = logging.getLogger(__name__)

# Sizes in inches: the width of the page, and half of it.
WIDE, HALF = (9.6, 3.2), (4.7, 3.4)
# A larger picture is drawn again with its data as pixels, which bounds its size.
MAX_VECTOR_BYTES = 120_000
RASTER_DPI = 130
_STYLE: dict = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.edgecolor": "#666666",
    "legend.frameon": False,
    "svg.fonttype": "none",
    # The same result gives the same page.
    "svg.hashsalt": "gridsentry",
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# matplotlib's settings are global, so two threads must not swap them at once.
_SETTINGS_LOCK = Lock()


@dataclass(frozen=True)
class Picture:
    """What the `figure` macro shows. Without a `source`, the caption says what went wrong."""

    title: str
    caption: str
    source: str
    wide: bool
    anchor: str = ""


def picture(
    title: str,
    draw: Callable[..., object],
    caption: str = "",
    size: tuple[float, float] = WIDE,
    *,
    rows: int = 1,
    anchor: str = "",
) -> Picture | None:
    """Call `draw` with `rows` axes, one above the other, and embed the figure. None if it raises `NothingToPlot`.

    pyplot is not used, and the user's matplotlib settings neither apply nor change.
    """
    with _SETTINGS_LOCK, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        # The tight layout measures everything once and not twice, and does for stacked axes without a legend.
        figure = Figure(size, layout=TightLayoutEngine(pad=0.3, h_pad=0.5) if rows > 1 else "constrained")
        try:
            draw(*figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
            source = "data:image/svg+xml;base64," + b64encode(_svg(figure)).decode()
        except NothingToPlot:
            return None
        except Exception as error:
            # The report is written while a run is saved, and one plot must not cost the run.
            source, caption = "", f"This plot could not be drawn. {type(error).__name__}: {error}"
            logger.warning("%s: %s", title, caption)
            logger.debug("Where it was raised:", exc_info=True)
    return Picture(title, caption, source, figure.get_figwidth() > HALF[0], anchor)


def _svg(figure: Figure) -> bytes:
    canvas = FigureCanvasSVG(figure)
    svg = _printed(canvas)
    if len(svg) <= MAX_VECTOR_BYTES:
        return svg
    for ax in figure.axes:
        for artist in (*ax.lines, *ax.collections, *ax.patches):
            artist.set_rasterized(True)
    figure.set_layout_engine("none")
    return min(svg, _printed(canvas), key=len)


def _printed(canvas: FigureCanvasSVG) -> bytes:
    # `savefig` would draw everything twice.
    canvas.figure.set_dpi(RASTER_DPI)
    file = BytesIO()
    canvas.print_svg(file, metadata=_NO_METADATA)
    return file.getvalue()
