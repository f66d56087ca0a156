"""What all figures share. Importing this imports matplotlib, so only do it to draw."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from harn_eval.render.text import printable

# Okabe and Ito's colours, which stay distinct under colour blindness. Lines differ in their dashes too.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY = "#1f2328", "#6e7781"
_COLOURS = (BLUE, RED, GREEN, ORANGE, PINK, SKY)
_DASHES = ("-", (0, (5, 1.5)), (0, (4, 1, 1, 1)), (0, (1.5, 1)), (0, (8, 2, 1, 2)))
# In characters, and a line of them in inches.
_LONGEST_NAME, _KEY_WIDTH, _LINE = 200, 95, 0.16
_GRID: dict[str, Any] = {"color": "#eaeef2", "linewidth": 0.8, "zorder": 0.5}

_STYLE: dict[Any, Any] = {
    # An opaque white card reads the same on a light and on a dark page.
    "figure.facecolor": "white",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    # The grid marks the ticks.
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
    "grid.color": _GRID["color"],
    "grid.linewidth": _GRID["linewidth"],
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "harn-eval",
}


def line_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.7,
    }


def label(text: str, width: int, lines: int = 1) -> str:
    """A user's text, wrapped or cut to fit."""
    wrapped = textwrap.wrap(printable(text), width) if lines > 1 else [printable(text)]
    last = " ".join(wrapped[lines - 1 :])
    if len(last) > width:  # Names differ at their ends as often as at their starts.
        last = f"{last[: width // 2 - 1]}…{last[-(width // 2) :]}"
    return "\n".join([*wrapped[: lines - 1], last]).strip()


def as_percent(axis: Any, ticks: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))


def as_probabilities(panel: Axes, top: float) -> None:
    """Both axes run from 0 to a little over 1."""
    panel.set(xlim=(0, 1.04), ylim=(0, top))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(FixedLocator([0, 0.25, 0.5, 0.75, 1]))


def framed(figure: Figure, size: tuple[float, float], left: float, bottom: float, right: float, top: float) -> None:
    """Size and margins in inches. Fixed margins draw in half the time of a layout engine."""
    width, height = size
    figure.set_size_inches(size)
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height, wspace=0.26, hspace=0.48)


def whole(name: str, width: int) -> str:
    """A name on as many lines as it takes. Only one of hundreds of characters is cut."""
    return label(name, width, lines=-(-_LONGEST_NAME // width))


def _height(texts: Sequence[str]) -> float:
    """In inches, of the tallest."""
    return _LINE * max(text.count("\n") + 1 for text in texts)


def panels(figure: Figure, titles: Sequence[str], across: str, up: str, keys: Sequence[str] = ()) -> list[Axes]:
    """One panel for each title, three to a row, under room for a legend of `keys` or else of one line."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = -(-len(titles) // columns)
    wrapped = [whole(title, 38 if columns == 2 else 27) for title in titles]
    gap, tall = 0.4 + _height(wrapped) * (len(titles) > 1), 2.6 if columns < 3 else 1.75
    names = [whole(key, _KEY_WIDTH) for key in keys] or [""]
    top = gap - 0.2 + (_height(names) + 0.06) * -(-len(names) // _key_columns(names))
    width = 9.0 if keys else {1: 6.4, 2: 8.4, 3: 9.0}[columns]
    framed(figure, (width, rows * tall + (rows - 1) * gap + top + 0.6), 0.8, 0.6, 0.3, top)
    figure.subplots_adjust(hspace=gap / tall)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for index, (panel, title) in enumerate(zip(axes, wrapped, strict=True)):
        if len(titles) > 1:
            panel.set_title(title)
        if index + columns >= len(titles):
            panel.set_xlabel(across)
        if index % columns == 0:
            panel.set_ylabel(up)
    return axes


def _key_columns(names: Sequence[str]) -> int:
    longest = max(len(line) for name in names for line in name.split("\n"))
    return max(1, min(len(names), (_KEY_WIDTH + 20) // (longest + 8)))


def legend(figure: Figure, **placement: Any) -> None:
    """Of all that was drawn with a `gid`. Matplotlib would drop a `label` that starts with an underscore."""
    entries: dict[str, Any] = {}
    for artist in (artist for panel in figure.axes for artist in panel.get_children() if artist.get_gid()):
        entries.setdefault(str(artist.get_gid()), artist)
        artist.set_gid("")
    if names := [whole(name, _KEY_WIDTH) for name in entries]:
        figure.legend(entries.values(), names, **{"loc": "upper center", "ncols": _key_columns(names), **placement})


def _number_once(axes: Sequence[XAxis | YAxis]) -> None:
    """Where all panels have one scale, only the labelled axes are numbered. Ticks are half the time of drawing."""
    scales = {(*axis.get_view_interval(), *axis.get_majorticklocs()) for axis in axes}
    plain = [axis for axis in axes if not axis.get_label_text()]
    for axis in plain:
        axis.set_label_coords(0, 0)  # Or every tick is measured, to place nothing.
        if len(scales) == 1 and len(plain) < len(axes):
            panel, is_across = axis.axes, isinstance(axis, XAxis)
            grid = np.array([(tick, end) for tick in axis.get_majorticklocs() for end in (0, 1, np.nan)]).T
            frame = panel.get_xaxis_transform() if is_across else panel.get_yaxis_transform()
            panel.add_artist(Line2D(*grid[:: 1 if is_across else -1], transform=frame, **_GRID))
            axis.set_visible(False)


def svg(draw: Callable[[Figure], None]) -> str:
    """The same bytes for the same figure, whatever the user's matplotlibrc says."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | _STYLE), warnings.catch_warnings():
        # The text stays text, and the browser has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, buffer = Figure(), io.StringIO()
        draw(figure)
        _number_once([panel.xaxis for panel in figure.axes])
        _number_once([panel.yaxis for panel in figure.axes])
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    # Two decimals of a point are finer than any screen, and halve the file.
    return re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), buffer.getvalue())
