"""The report's charts, as inline SVG. Titles and legends are in the HTML."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from lmir_es.evaluation.comparison import ParameterCurve

COLORS = ("#64748b", "#2563eb", "#d97706", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#78350f")
_GAIN_COLOR, _LOSS_COLOR, _TEXT_COLOR = "#0d9488", "#dc2626", "#475569"
_MAX_BARS = 500
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, with fonts that cover Chinese
    "svg.hashsalt": "lmir-es",  # the same input gives the same page
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": _TEXT_COLOR,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eef2f6",
    "xtick.color": _TEXT_COLOR,
    "ytick.color": _TEXT_COLOR,
}


def _render_svg(
    draw: Callable[[Axes], None], x_label: str, y_label: str, width: float = 4.3
) -> str:
    svg = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, 2.8))
        figure.subplots_adjust(left=0.7 / width, right=0.97, bottom=0.17, top=0.96)
        draw(figure.add_subplot(xlabel=x_label, ylabel=y_label))
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=metadata)
    text = svg.getvalue()
    return text[text.index("<svg") :]  # without the XML prolog


def render_parameter_curve(curve: ParameterCurve) -> str:
    """Return the line chart of `curve`, with its maximum marked."""

    def draw(axes: Axes) -> None:
        x, y = np.array(sorted(curve.points)).T
        axes.plot(x, y, color=COLORS[1], marker="o" if len(x) <= 30 else "", markersize=3)
        axes.plot(x[y.argmax()], y.max(), "o", color=COLORS[2], markersize=7)
        if curve.log_scale and x[0] > 0:
            axes.set_xscale("log")
            formatter = StrMethodFormatter("{x:g}")
            axes.xaxis.set_major_formatter(formatter)
            axes.xaxis.set_minor_formatter(NullFormatter() if x[-1] / x[0] > 10 else formatter)

    return _render_svg(draw, curve.parameter, curve.measure)


def render_differences(values: Sequence[float], measure: str, limit: float) -> str:
    """Return the bar chart of each query's change in `measure`, sorted, on an axis of ±`limit`."""
    ordered = np.sort(values)[::-1]
    # More bars than pixels would only make the file larger.
    bars = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), _MAX_BARS)).astype(int)]
    edges = np.linspace(0, len(ordered), len(bars) + 1)

    def draw(axes: Axes) -> None:
        axes.stairs(bars.clip(min=0), edges, fill=True, color=_GAIN_COLOR)
        axes.stairs(bars.clip(max=0), edges, fill=True, color=_LOSS_COLOR)
        axes.axhline(0, color=_TEXT_COLOR, linewidth=0.6)
        axes.set(xlim=(0, len(ordered)), ylim=(-1.05 * limit, 1.05 * limit))
        axes.locator_params(axis="x", integer=True)

    return _render_svg(draw, "queries, from most gained to most lost", f"change in {measure}", 6)


def render_precision_recall(
    recalls: Sequence[float], runs: Sequence[tuple[str, list[float]]]
) -> str:
    """Return one line for each of `runs`: a color, and the precision at each of `recalls`."""

    def draw(axes: Axes) -> None:
        for color, precisions in runs:
            axes.plot(recalls, precisions, color=color, marker="o", markersize=3, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, None))

    return _render_svg(draw, "recall", "interpolated precision")
