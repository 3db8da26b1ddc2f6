"""Draw a comparison, in the style that designs share. Matplotlib is an extra, so import late."""

import math
import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from liveband.display.text import short
from liveband.errors import InvalidInput, MissingExtra
from liveband.evidence.arrays import Floats
from liveband.sim.runs import Runs, averaged, leaders
from liveband.sim.world import builtin

try:
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.rcsetup import cycler
    from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
except ImportError as error:
    raise MissingExtra.naming("plot", "Plotting") from error

Results = Sequence[Runs]
Swept = dict[str, list[Any]]
# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
# A longer curve is averaged down to so many points.
_EVERY_STEP, _POINTS = 1_000, 200
_CURVES = {
    "mean_reward": "Average reward",
    "optimal_share": "Optimal choices",
    "mean_regret": "Regret so far",
}
_BOOK_PANELS = (
    ("2.2", "mean_reward", "ε-greedy"),
    ("2.2", "optimal_share", "ε-greedy"),
    ("2.3", "optimal_share", "An optimistic start"),
    ("2.4", "mean_reward", "Upper confidence bounds"),
    ("2.5", "optimal_share", "Gradient, with means around +4"),
)


def check_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".pdf", ".png", ".svg"):
        raise InvalidInput(f"A plot's file name must end in .pdf, .png or .svg, got {str(path)!r}")


def save(
    name: str, results: Results, swept: Swept, path: str | os.PathLike[str], book: bool
) -> None:
    with drawing(name, path) as figure:
        if book:
            _draw_book(figure, {result.name: result for result in results})
        else:
            _draw_comparison(figure, results, swept)


@contextmanager
def drawing(title: str, path: str | os.PathLike[str]) -> Iterator[Figure]:
    """A blank figure, which is saved at the end."""
    check_path(path)
    style = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.xmargin": 0.01,
        "font.size": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.1,
        "svg.fonttype": "none",
        "text.parse_math": False,  # a price in an arm's name is not a formula
        "text.usetex": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(layout="constrained")
        figure.suptitle(short(title), fontsize=13)
        yield figure
        figure.savefig(path, dpi=120)


def _draw_comparison(figure: Figure, results: Results, swept: Swept) -> None:
    # Past the palette, lines could not be told apart: show the best designs.
    shown = leaders(results, len(COLOURS))
    heights = [3.8, 0.6 + 2.2 * math.ceil(len(shown) / 4)] + [3.0] * bool(swept)
    figure.set_size_inches(13, sum(heights))
    top, middle, *bottom = figure.subfigures(
        len(heights), squeeze=False, height_ratios=heights
    ).flat
    for axes, curve in zip(top.subplots(1, 3), _CURVES, strict=True):
        _draw_curve(axes, shown, curve)
    title = f"The best {len(shown)} of {len(results)}" if len(results) > len(shown) else None
    names = [short(result.name) for result in shown]
    top.legend(top.axes[0].lines, names, loc="outside lower center", ncols=4, title=title)
    _draw_allocations(middle, shown)
    if bottom:
        _draw_sweep(bottom[0].subplots(), results, swept)


def _draw_curve(axes: Axes, results: Results, curve: str) -> None:
    for result in results:
        values = getattr(result, curve)
        axes.plot(*averaged(values, _EVERY_STEP if len(values) <= _EVERY_STEP else _POINTS))
    axes.set_ylabel(_CURVES[curve])
    _label_steps(axes)
    if curve == "optimal_share":
        percent_axis(axes)


def _draw_allocations(part: SubFigure, results: Results) -> None:
    columns = min(len(results), 4)
    for place, result in enumerate(results, 1):
        axes = part.add_subplot(math.ceil(len(results) / columns), columns, place)
        names, shares = _busiest(results, result)
        layers = axes.stackplot(result.allocation_steps + 1, shares, colors=COLOURS, alpha=0.7)
        axes.set_title(textwrap.fill(short(result.name), 44), fontsize=9)
        axes.set_ylabel("Share of traffic" if place % columns == 1 % columns else "")
        _label_steps(axes)
        percent_axis(axes)
    part.legend(layers, names, loc="outside lower center", ncols=len(names), title="Arms")


def _busiest(results: Results, result: Runs) -> tuple[list[str], Floats]:
    """The arms to name and their shares in `result`; any beyond the palette are pooled."""
    names, shares = [short(arm, 24) for arm in result.settings.arms], result.allocation.T
    if len(names) <= len(COLOURS):
        return names, shares
    order = np.argsort(-sum(other.pulls.sum(axis=0) for other in results))
    named, rest = np.sort(order[: len(COLOURS) - 1]), order[len(COLOURS) - 1 :]
    pooled = np.vstack([shares[named], shares[rest].sum(axis=0)])
    return [*(names[arm] for arm in named), f"{len(rest)} others"], pooled


def _draw_sweep(axes: Axes, results: Results, swept: Swept) -> None:
    """Regret against the first parameter, with a line for each value of the others."""
    (parameter, values), *others = swept.items()
    ticks = list(dict.fromkeys(values))
    lines: dict[str, list[tuple[int, float, float]]] = {}
    for index, value in enumerate(values):
        name = short(", ".join(f"{key}={column[index]}" for key, column in others))
        point = (ticks.index(value), *results[index].summary()["regret"])
        lines.setdefault(name, []).append(point)
    drawn = []
    for points in lines.values():
        place, regret, error = np.array(points).T
        drawn.append(axes.errorbar(place, regret, 2 * np.nan_to_num(error), marker="o", capsize=3))
    axes.set_xticks(range(len(ticks)), [short(tick, 30) for tick in ticks])
    axes.set(xlabel=short(parameter), ylabel="Regret, ± 2 standard errors")
    if others:
        axes.legend(drawn, list(lines), loc="upper left", bbox_to_anchor=(1, 1))


def _draw_book(figure: Figure, named: dict[str, Runs]) -> None:
    figure.set_size_inches(13, 11)
    *panels, study = figure.subplots(3, 2).flat
    for axes, (number, curve, title) in zip(panels, _BOOK_PANELS, strict=True):
        names = [design["name"] for design in builtin.BOOK_FIGURES[number]]
        _draw_curve(axes, [named[name] for name in names], curve)
        labels = [name.removesuffix(", means +4").removeprefix("gradient, ") for name in names]
        axes.legend(labels, loc="lower right", ncols=2)
        axes.set_title(f"Figure {number}: {title}")
    for method, designs in builtin.BOOK_STUDY.items():
        rewards = [named[design["name"]].mean_reward.mean() for design in designs.values()]
        study.plot(np.log2(list(designs)), rewards, marker="o", markersize=3, label=method)
    powers = range(-7, 3)
    study.set_xticks(powers, [f"1/{2**-power}" if power < 0 else 2**power for power in powers])
    study.set(title="Figure 2.6: A parameter study", xlabel="ε, α, c or Q₁")
    study.set_ylabel("Average reward over all steps")
    study.legend(loc="lower left")


def _label_steps(axes: Axes) -> None:
    axes.set_xlabel("Decisions")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))


def percent_axis(axes: Axes) -> None:
    axes.set_ylim(0, 1.01)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
