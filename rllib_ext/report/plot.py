"""What a figure shows, apart from how it is drawn."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rllib_ext.report.statistics import Band, Estimate

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette for colour-blind readers, without its yellow. Each also has a marker."""


@dataclass
class Series:
    label: str
    data: Band | tuple[np.ndarray, np.ndarray]
    """A curve, or the x and y of points."""
    style: int | None
    """An index into the palette, or None for the grey background."""


@dataclass
class Panel:
    title: str
    xlabel: str
    ylabel: str = ""
    series: list[Series] = field(default_factory=list)
    background: str = "others"
    """What the legend calls the grey series."""
    x_unit: Literal["steps", "plain"] = "plain"
    resets: tuple[np.ndarray, np.ndarray] | None = None
    """Steps, and η at each."""
    heatmap: tuple[np.ndarray, np.ndarray] | None = None
    """Steps, and causal weights as [action, step]."""
    intervals: list[tuple[str, Estimate]] = field(default_factory=list)
    """Labelled estimates between 0 and 1."""


@dataclass
class Plot:
    title: str
    caption: str
    panels: list[Panel]
