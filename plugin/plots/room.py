"""How much room a plot has, so that it stays legible from a page's width down to one panel of a paper's figure."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib import rcParams

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# All lengths are in points. Narrower axes than this are a panel, whose type is of the size that journals ask for.
PANEL_WIDTH, PANEL_FONT_SIZE = 220, 7.0
# Marks that suit a page are drawn this much smaller in a panel.
PANEL_MARK_SCALE = 0.6
# The mean width of a character, and matplotlib's "small", in font sizes.
CHARACTER_WIDTH, SMALL = 0.58, 0.833
# The lengths within a legend, in font sizes.
_LEGEND = {"borderaxespad": 0.1, "columnspacing": 1.2, "handlelength": 1.5, "handletextpad": 0.5}
_PANEL_LEGEND = {
    "borderaxespad": 0.2,
    "borderpad": 0,
    "columnspacing": 0.8,
    "handlelength": 1.3,
    "handletextpad": 0.4,
    "labelspacing": 0.2,
}
# A legend may be this much wider than its axes, and reach into the margins.
_LEGEND_REACH = 35


class Room(NamedTuple):
    """The size of an axes before any layout has moved it, which is near enough to its final one."""

    width: float
    height: float

    @classmethod
    def of(cls, ax: Axes) -> Room:
        share, figure = ax.get_position(original=True), ax.figure
        return cls(
            72 * share.width * figure.bbox.width / figure.dpi, 72 * share.height * figure.bbox.height / figure.dpi
        )

    @property
    def is_panel(self) -> bool:
        return self.width < PANEL_WIDTH

    @property
    def font_size(self) -> float:
        return min(rcParams["font.size"], PANEL_FONT_SIZE) if self.is_panel else rcParams["font.size"]

    @property
    def small_font_size(self) -> float:
        return self.font_size * (0.9 if self.is_panel else SMALL)

    @property
    def mark_scale(self) -> float:
        return PANEL_MARK_SCALE if self.is_panel else 1.0

    def fit_type(self, ax: Axes) -> None:
        """Give an axes, or its colour bar's, the type of a panel if it is one."""
        if self.is_panel:
            ax.tick_params(which="both", labelsize=self.font_size, pad=2)
            for axis in (ax.xaxis, ax.yaxis):
                axis.label.set_fontsize(self.font_size)
                axis.get_offset_text().set_fontsize(self.font_size)
                axis.labelpad = 2

    def upright(self, label: str) -> str:
        """A y axis's label, in as many lines as the height needs."""
        characters = max(16, int(self.height / (CHARACTER_WIDTH * self.font_size)))
        return "\n".join(textwrap.fill(line, characters, break_long_words=False) for line in label.splitlines())


def legend_above(ax: Axes) -> None:
    """A legend above the axes, where it hides nothing, in as few rows as the width allows."""
    labels, room = ax.get_legend_handles_labels()[1], Room.of(ax)
    if not labels:
        return
    lengths = _PANEL_LEGEND if room.is_panel else _LEGEND
    width = (room.width + _LEGEND_REACH) / room.font_size
    beside_text = lengths["columnspacing"] + lengths["handlelength"] + lengths["handletextpad"]
    columns = _columns(
        [CHARACTER_WIDTH * len(label) + beside_text for label in labels], width + lengths["columnspacing"]
    )
    look: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), **lengths}
    if room.is_panel:
        look |= {"loc": "lower right", "bbox_to_anchor": (1, 1), "fontsize": room.font_size}
    ax.legend(ncols=columns, frameon=False, **look)


def _columns(widths: Sequence[float], available: float) -> int:
    """The most columns that fit. matplotlib fills them in turn, and makes the first ones the longer."""
    for columns in range(len(widths), 1, -1):
        if sum(part.max() for part in np.array_split(widths, columns)) <= available:
            return columns
    return 1
