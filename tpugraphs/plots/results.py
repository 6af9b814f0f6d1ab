"""How a model, a training run or a tuner did."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tpugraphs.display import number
from tpugraphs.errors import InputError
from tpugraphs.evaluation.metrics import kendall_tau, sampled_ranks, top_k_slowdown
from tpugraphs.graph.graphs import Graph
from tpugraphs.models.cost_model import CostModel
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, labels_of, percent_labels, prepare, text
from tpugraphs.tuning.explain import Explanation
from tpugraphs.tuning.tuner import Tuner

_PARTS = 10


def ranks(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """Predicted against true rank, for up to 1,500 configs. Tied scores share a rank, and form a row."""
    labels = labels_of(graph)
    title = f"{graph.name}\ntau {number(kendall_tau(scores, graph.runtimes))}, {labels}"
    return draw_ranks(sampled_ranks(scores, graph.runtimes), title, ax)


def draw_ranks(points: np.ndarray, title: str, ax: Axes | None) -> Figure:
    figure, ax = prepare(ax, title, (4.5, 4.5))
    ax.plot((0, 1), (0, 1), color=GREY, linewidth=0.8)
    ax.scatter(points[0], points[1], s=8 if points.shape[1] > 200 else 24, color=BLUE, alpha=0.5, linewidths=0)
    ax.set(xlabel="rank by runtime, fastest first", ylabel="rank by score", xlim=(0, 1), ylim=(0, 1))
    return figure


def top_k(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """The slowdown left after measuring the k best-scored configs, beside a random pick of k."""
    figure, ax = prepare(ax, f"{graph.name}, {labels_of(graph)}")
    ks = np.unique(np.geomspace(1, min(graph.num_configs, 1000), 25).round().astype(int))
    for values, label, colour in (
        (scores, "model", BLUE),
        (np.zeros(graph.num_configs), "random pick", GREY),
    ):
        ax.plot(ks, [top_k_slowdown(values, graph.runtimes, k) for k in ks], ".-", label=label, color=colour)
    ax.set_yscale("symlog", linthresh=1e-3)
    ax.set(xscale="log", xlabel="k", ylabel="top-k slowdown", ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:g}")
    percent_labels(ax.yaxis)
    ax.legend()
    return figure


def training(model: CostModel, ax: Axes | None = None) -> Figure:
    """The training loss by step, and tau on the validation graphs where there were any."""
    curves: dict[tuple[str, int], list[dict]] = {}
    for record in model._run.metrics:
        curves.setdefault((record["kind"], record["member"]), []).append(record)
    if not curves:
        raise InputError("this model has no metrics log: only one that `train` fitted in steps has")
    figure, ax = prepare(ax, "Training")
    for (kind, _), records in curves.items():
        for key, label, style in (("loss", "training loss", "-"), ("valid_tau", "validation tau", "--")):
            if key in records[0]:
                points = [(record["step"], record[key]) for record in records]
                ax.plot(
                    *zip(*points, strict=True),
                    style,
                    color=BLUE if kind == "layout" else ORANGE,
                    label=f"{kind}: {label}",
                )
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return figure


def explanation(explanation: Explanation, ax: Axes | None = None) -> Figure:
    """The ten largest parts of an explanation, and the rest as one."""
    parts = [part for part in explanation.parts if part.cost]
    bars = [(f"{' and '.join(map(str, it.nodes))} {it.what}"[:60].strip(), it.cost) for it in parts[:_PARTS]]
    if rest := parts[_PARTS:]:
        bars.append((f"{len(rest):,} others", sum(it.cost for it in rest)))
    figure, ax = prepare(ax, explanation.title.replace(", ", "\n", 1), (8, 1.6 + 0.3 * len(bars)))
    ax.barh(range(len(bars)), [cost for _, cost in bars], color=[ORANGE if cost > 0 else BLUE for _, cost in bars])
    ax.set_yticks(range(len(bars)), [text(name) for name, _ in bars], fontsize=8)
    if bars:
        ax.axvline(0, color=GREY, linewidth=0.8)
    else:
        ax.text(0.5, 0.5, "no difference", ha="center", va="center", transform=ax.transAxes)
    ax.invert_yaxis()
    ax.set_xlabel("the model's cost, in log runtime (right is slower)")
    return figure


def tuning(tuner: Tuner, ax: Axes | None = None) -> Figure:
    """Each trial's runtime and the best so far, over the default's, or else over the first that succeeded."""
    if tuner.best is None:
        raise InputError(f"{tuner.graph.name}: the tuner has no successful trial yet")
    times = np.array([trial.runtime or np.nan for trial in tuner.trials])
    default = tuner.default and tuner.default.runtime
    change, trials = times / (default or times[~np.isnan(times)][0]) - 1, np.arange(1, len(times) + 1)
    figure, ax = prepare(ax, f"Tuning {tuner.graph.name}")
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(trials, change, "o", color=GREY, label="trial")
    ax.step(trials, np.fmin.accumulate(change), where="post", color=BLUE, label="best so far")
    if (failed := np.isnan(times)).any():
        ax.plot(trials[failed], 0 * trials[failed], "x", color=ORANGE, label="failed")
    if np.nanmax(change) > 10 * max(-np.nanmin(change), 1e-3):
        ax.set_yscale("symlog", linthresh=1e-3)
    ax.set(xlabel="measurements", ylabel=f"runtime against the {'default' if default else 'first'}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    percent_labels(ax.yaxis)
    ax.legend()
    return figure
