"""Draws a figure once, as a grid of panels that each stand alone, so that the page can reflow them."""

import io
import math
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from rllib_ext.report.plot import COLOURS, Panel, Plot, Series
from rllib_ext.report.statistics import Band

_DPI = 170
_MARKERS, _GREY = "os^DvPX", "#B4B4B4"
# Inches. A layout engine would take as long as the drawing itself.
_WIDTH, _LEFT, _RIGHT, _AXES_HEIGHT, _BELOW_AXES, _LINE = 4.0, 0.72, 0.2, 2.0, 0.48, 0.165
_TITLE_CHARACTERS, _LABEL_CHARACTERS = 44, 54
_STYLE = {
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@dataclass
class Tile:
    """One panel, for the page."""

    webp: bytes
    width: int
    height: int
    description: str


@dataclass
class Drawing:
    pdf: bytes
    png: bytes
    tiles: list[Tile]


def draw(plot: Plot) -> Drawing:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the tables have the full name
        figure, boxes = _lay_out(plot.panels)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    tiles = []
    for panel, box in zip(plot.panels, boxes, strict=True):
        tile = image.crop(box)
        description = f"{panel.title}: {panel.ylabel or 'variants'} against {panel.xlabel}"
        tiles.append(Tile(_encoded(tile, "webp", lossless=True, method=1), *tile.size, description))
    return Drawing(pdf.getvalue(), _encoded(image, "png", dpi=(_DPI, _DPI)), tiles)


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def _lay_out(panels: list[Panel]) -> tuple[Figure, list[tuple[float, float, float, float]]]:
    """The figure, and each panel's box in pixels."""
    columns = 2 if len(panels) == 4 else min(len(panels), max(3, math.isqrt(len(panels))))
    titles = [_wrapped(panel.title, _TITLE_CHARACTERS) for panel in panels]
    legends = [_legend(panel) for panel in panels]
    above = 0.14 + _LINE * max(map(_lines, titles))
    inner = max(_axes_height(panel) for panel in panels)
    heights = [above + inner + _BELOW_AXES + _legend_height(legend) for legend in legends]
    width, height = columns * _WIDTH, math.ceil(len(panels) / columns) * max(heights)
    figure, boxes = Figure((width, height), _DPI), []
    for index, panel in enumerate(panels):
        left, top = index % columns * _WIDTH, index // columns * max(heights)
        bottom = height - top - above - inner
        margin = _RIGHT if panel.intervals else _LEFT
        inner_width = _WIDTH - margin - _RIGHT - (0.7 if panel.heatmap else 0)
        axes = figure.add_axes(
            ((left + margin) / width, bottom / height, inner_width / width, inner / height)
        )
        axes.set_title(titles[index], y=1)
        _draw_panel(axes, panel)
        if legend := legends[index]:
            figure.legend(
                [handle for handle, _ in legend],
                [label for _, label in legend],
                loc="upper left",
                bbox_to_anchor=((left + 0.12) / width, (bottom - _BELOW_AXES + 0.05) / height),
                borderaxespad=0,
                ncols=_legend_columns(legend),
            )
        foot = min(top + heights[index], math.floor(height * _DPI) / _DPI)
        boxes.append((left * _DPI, top * _DPI, (left + _WIDTH) * _DPI, foot * _DPI))
    return figure, boxes


def _wrapped(text: str, characters: int) -> str:
    lines = text.replace("(n = ", "(n\xa0=\xa0").split("\n")
    return "\n".join(textwrap.fill(line, characters, break_on_hyphens=False) for line in lines)


def _lines(text: str) -> int:
    return text.count("\n") + 1


def _axes_height(panel: Panel) -> float:
    if panel.intervals:
        return _LINE * sum(_lines(_wrapped(label, _LABEL_CHARACTERS)) + 1 for label, _ in panel.intervals)
    return _AXES_HEIGHT


def _legend(panel: Panel) -> list[tuple[Line2D, str]]:
    entries = [
        (Line2D([], [], linestyle="-" if isinstance(one.data, Band) else "", **_look(one.style)), one.label)
        for one in panel.series
        if one.style is not None
    ]
    if grey := [one for one in panel.series if one.style is None]:
        look: dict[str, Any] = {} if isinstance(grey[0].data, Band) else {"linestyle": "", "marker": "."}
        entries.append((Line2D([], [], color=_GREY, **look), f"{len(grey):,} {panel.background}"))
    if panel.resets:
        handle = Line2D([], [], color="black", marker="v", linestyle="--", linewidth=0.6)
        entries.append((handle, "reset, median η"))
    return [(handle, _wrapped(label, _LABEL_CHARACTERS)) for handle, label in entries]


def _legend_columns(legend: list[tuple[Line2D, str]]) -> int:
    longest = max((len(label) for _, label in legend), default=0)
    return 3 if longest <= 10 else 2 if longest <= 22 else 1


def _legend_height(legend: list[tuple[Line2D, str]]) -> float:
    return 0.06 + _LINE * math.ceil(sum(_lines(label) for _, label in legend) / _legend_columns(legend))


def _look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index], "marker": _MARKERS[index]}


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(xlabel=panel.xlabel, ylabel=_wrapped(panel.ylabel, 32))
    axes.locator_params(nbins=5)
    if panel.x_unit == "steps":
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    _draw_background(axes, [one for one in panel.series if one.style is None])
    for one in panel.series:
        if one.style is not None:
            _draw_series(axes, one.data, one.style)
    if panel.resets:
        steps, etas = panel.resets
        axes.vlines(steps, 0, 1, "black", "--", linewidth=0.6, transform=axes.get_xaxis_transform())
        axes.plot(steps, etas, "v", color="black")
    if panel.heatmap:
        _draw_heatmap(axes, *panel.heatmap)
    elif panel.intervals:
        _draw_intervals(axes, panel)
    else:
        axes.grid(color="#EBEBEB", linewidth=0.6)
        axes.set_axisbelow(True)


def _draw_background(axes: Axes, series: list[Series]) -> None:
    bands = [one.data for one in series if isinstance(one.data, Band)]
    curves = [np.column_stack([band.x, band.median])[band.n == band.n.max()] for band in bands]
    points = [np.column_stack(one.data) for one in series if not isinstance(one.data, Band)]
    points += [curve for curve in curves if len(curve) == 1]
    if curves:
        axes.add_collection(LineCollection(curves, colors=_GREY, linewidths=0.5, zorder=0.8))
    if points:
        axes.plot(*np.concatenate(points).T, ".", color=_GREY)


def _draw_series(axes: Axes, data: Band | tuple[np.ndarray, np.ndarray], index: int) -> None:
    if not isinstance(data, Band):
        axes.plot(*data, linestyle="", alpha=0.75, markeredgewidth=0, markersize=4.5, **_look(index))
        return
    everyone = data.n == data.n.max()
    axes.update_datalim([(0, 0)], updatey=False)  # training starts at 0, before its first evaluation
    if len(data.x) == 1:
        axes.vlines(data.x, data.low, data.high, COLOURS[index], alpha=0.2, linewidth=5)
    elif data.n.max() > 1:
        axes.fill_between(data.x, data.low, data.high, data.n > 1, color=COLOURS[index], alpha=0.2, lw=0)
    if not everyone.all():
        axes.plot(data.x, data.median, ":", color=COLOURS[index])
    solid = np.flatnonzero(everyone)
    stride = max(len(solid) // 5, 1)
    marked = solid[index % stride :: stride].tolist()  # staggered, so that equal curves all show
    axes.plot(data.x, np.where(everyone, data.median, np.nan), markevery=marked, **_look(index))


def _draw_heatmap(axes: Axes, steps: np.ndarray, weights: np.ndarray) -> None:
    norm = CenteredNorm(1, max(np.abs(weights - 1).max(), 0.1))
    start = max(2 * steps[0] - steps[1], 0) if len(steps) > 1 else 0  # a cell ends at its evaluation
    edges = np.append(start, steps), np.arange(len(weights) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, weights, cmap="PuOr_r", norm=norm, rasterized=True)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), label="Causal weight")


def _draw_intervals(axes: Axes, panel: Panel) -> None:
    """Each label lies above its interval, where it has the panel's whole width."""
    y = 0.0
    for label, estimate in panel.intervals:
        text = _wrapped(label, _LABEL_CHARACTERS)
        y += _lines(text) + 1
        axes.text(0, y - 0.85, text, fontsize=8, verticalalignment="bottom")
        axes.plot([estimate.low, estimate.high], [y - 0.5] * 2, color=COLOURS[5], lw=4, solid_capstyle="butt")
        axes.plot(estimate.value, y - 0.5, "o", color=COLOURS[0], markersize=5)
    axes.set(xlim=(-0.02, 1.02), ylim=(y, 0), yticks=[], xticks=np.linspace(0, 1, 5))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color="#EBEBEB", linewidth=0.6)
