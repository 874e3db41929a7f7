"""The report's plots, as images that need neither a script nor a network."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streamproj.describe import cell
from streamproj.explain.explanation import Curve

_BLUE, _RED, _GREY = "#2563a8", "#c2452d", "#8a919c"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A $ in a column's name is a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "streamproj",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}
_WIDTH = 10.5
_LONGEST_NAME = 32


class Colouring(NamedTuple):
    title: str
    places: np.ndarray  # (rows, 2)
    values: np.ndarray
    colours: str


def _image(draw: Callable[..., Figure]) -> Callable[..., str]:
    @wraps(draw)
    def as_url(*arguments: Any) -> str:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser picks the fonts.
            draw(*arguments).savefig(
                file := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None}
            )
        return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()

    return as_url


@_image
def embedding(colourings: Sequence[Colouring], axis_names: tuple[str, str]) -> Figure:
    figure, axes = _panels(len(colourings), 3.6)
    for ax, (title, places, values, colours) in zip(axes, colourings, strict=True):
        is_dated = values.dtype.kind == "M"
        numbers = mpl.dates.date2num(values) if is_dated else values
        low, high = np.nanquantile(numbers, [0.02, 0.98])
        dots = ax.scatter(
            places[:, 0],
            places[:, 1],
            c=numbers,
            cmap=colours,
            vmin=low,
            vmax=high,
            **_dots(places),
        )
        bar = figure.colorbar(dots, ax=ax, location="bottom", aspect=35, pad=0.03)
        bar.outline.set_visible(False)
        if is_dated:
            bar.locator = mpl.dates.AutoDateLocator(minticks=2, maxticks=5)
            bar.formatter = mpl.dates.ConciseDateFormatter(bar.locator)
        else:
            bar.locator = MaxNLocator(4)
        limits = [_limits(column) for column in colourings[0].places.T]
        ax.set(title=_short(title), xlim=limits[0], ylim=limits[1], xticks=[], yticks=[])
        ax.set_xlabel(axis_names[0], color=_GREY)
        ax.set_ylabel(axis_names[1], color=_GREY)
    return figure


@_image
def accuracy(actual: np.ndarray, predicted: np.ndarray, target: str) -> Figure:
    figure, (left, right) = _panels(2, 3.4)
    left.scatter(actual, predicted, color=_BLUE, alpha=0.45, **_dots(actual))
    limits = _limits(np.append(actual, predicted), tail=0.001)
    left.plot(limits, limits, color=_RED, linewidth=0.8)
    left.set(title="Predicted against actual", xlabel=_short(target), ylabel="prediction")
    left.set(xlim=limits, ylim=limits)
    right.hist(predicted - actual, 50, range=_limits(predicted - actual), color=_BLUE)
    right.axvline(0, color=_RED, linewidth=0.8)
    right.set(title="Errors", xlabel="prediction less actual", ylabel="sampled rows")
    return figure


@_image
def timeline(at: np.ndarray, errors: np.ndarray, held_out: float, novel: np.ndarray) -> Figure:
    has_errors = np.isfinite(errors).any()
    figure = Figure(figsize=(_WIDTH, 1.9 * (1 + has_errors)))
    axes = figure.subplots(1 + has_errors, sharex=True, squeeze=False)[:, 0]
    series = [("Error, as root mean square", errors, held_out)] * bool(has_errors)
    for ax, (title, values, usual) in zip(
        axes, [*series, ("Novel rows", novel, 0.01)], strict=True
    ):
        known = np.isfinite(values)
        ax.plot(at[known], values[known], ".-", color=_BLUE, linewidth=1, markersize=3)
        if np.isfinite(usual):
            ax.axhline(
                usual, color=_RED, linewidth=0.8, linestyle="--", label="expected from the fit"
            )
            ax.legend(loc="lower right", bbox_to_anchor=(1, 0.97), borderaxespad=0)
        ax.set(title=title, ylim=(0, None))
    axes[-1].yaxis.set_major_formatter(PercentFormatter(1))
    axes[-1].set_xlabel("time, UTC" if at.dtype.kind == "M" else "row")
    return figure


@_image
def curves(shown: Sequence[Curve], target: str) -> Figure:
    n_rows = -(-len(shown) // 4)
    figure = Figure(figsize=(_WIDTH, 2 * n_rows))
    axes = figure.subplots(n_rows, 4, sharey=True, squeeze=False)
    for ax, curve in zip(axes.flat, shown, strict=False):
        ax.axhline(0, color=_GREY, linewidth=0.5)
        ax.plot(curve.values, curve.effects, ".-", color=_BLUE, markersize=4)
        ax.set_title(_short(curve.channel))
        ax.xaxis.set_major_locator(MaxNLocator(4))
    for ax in axes.flat[len(shown) :]:
        ax.set_visible(False)
    figure.supylabel(f"effect on {_short(target)}", fontsize=9)
    return figure


@_image
def coverage(by_reference: np.ndarray, novelty: np.ndarray) -> Figure:
    figure, (left, right) = _panels(2, 2.6)
    held = np.append(0, np.cumsum(np.sort(by_reference)[::-1])) / by_reference.sum()
    left.plot(np.linspace(0, 1, len(held)), held, color=_BLUE)
    left.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle="--", label="even use")
    left.set(title="Use of the references", xlabel="references, busiest first", ylabel="rows")
    left.legend(loc="lower right")
    for axis in (left.xaxis, left.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    top = max(float(np.quantile(novelty, 0.99)), 1.5)
    right.hist(np.minimum(novelty, top), 50, range=(0, top), color=_BLUE)
    right.axvline(1, color=_RED, linewidth=0.8, linestyle="--", label="novel above this")
    right.set(title="Distance from the references", xlabel="novelty", ylabel="sampled rows")
    right.legend()
    return figure


def _panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(_WIDTH, height))
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _dots(rows: np.ndarray) -> dict[str, Any]:
    return {"s": np.clip(15_000 / len(rows), 3, 24), "linewidths": 0, "rasterized": True}


def _limits(values: np.ndarray, tail: float = 0.005) -> tuple[float, float]:
    """A few strays must not squeeze all other rows into a corner."""
    low, high = np.quantile(values, [tail, 1 - tail])
    margin = 0.08 * (high - low) + 1e-9 * abs(high) or 1.0
    return low - margin, high + margin


def _short(name: str) -> str:
    name = cell(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:15]}…{name[-16:]}"
