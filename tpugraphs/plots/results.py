"""How a model, a training run or a tuner did."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tpugraphs._base.display import number
from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.evaluation.metrics import sampled_ranks, submitted_tau, top_k_slowdown
from tpugraphs.evaluation.predictors import check_scores
from tpugraphs.graph.graphs import Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, labels_of, percent_labels, prepare, text
from tpugraphs.tuning.explain import Explanation
from tpugraphs.tuning.tuner import Tuner

_PARTS = 10
_TAUS = {"valid_tau": ("validation tau-b", ":"), "valid_submitted_tau": ("validation tau, as submitted", "--")}
_HELD_OUT = {"selection_tau": ("held-out tau", "--")}


def ranks(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """Predicted against true rank, for up to 1,500 configs. Tied scores share a rank, and form a row."""
    labels, scores = labels_of(graph), check_scores(scores, graph)
    title = f"{graph.name}\nsubmitted tau {number(submitted_tau(graph, scores))}, {labels}"
    return draw_ranks(sampled_ranks(scores, graph.runtimes), title, ax)


def draw_ranks(points: np.ndarray, title: str, ax: Axes | None) -> Figure:
    figure, ax = prepare(ax, title, (4.5, 4.5))
    ax.plot((0, 1), (0, 1), color=GREY, linewidth=0.8)
    ax.scatter(points[0], points[1], s=8 if points.shape[1] > 200 else 24, color=BLUE, alpha=0.5, linewidths=0)
    ax.set(xlabel="rank by runtime, fastest first", ylabel="rank by score", xlim=(0, 1), ylim=(0, 1))
    return figure


def top_k(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """The slowdown left after measuring the k best-scored configs, beside a random pick of k."""
    labels, scores = labels_of(graph), check_scores(scores, graph)
    figure, ax = prepare(ax, f"{graph.name}, {labels}")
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
    """The training loss by step, tau on the validation graphs if there were any, and the step that was kept.

    Tau has a panel of its own, or on a given `ax` an axis of its own.
    """
    if not isinstance(model, CostModel):
        raise wrong_kind("a model, as `train` returns", model)
    curves: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for record in model.metrics:
        curves.setdefault((record["kind"], record.get("member", 0)), []).append(record)
    if not curves:
        raise InputError("this model has no metrics log: only one that `train` fitted in steps has")
    validated = any(record.keys() & (_TAUS | _HELD_OUT) for record in model.metrics)
    figure, loss_ax, tau_ax = _training_axes(ax, validated)
    for (kind, _), records in curves.items():
        colour = BLUE if kind == "layout" else ORANGE
        taus = _TAUS if any("valid_tau" in record for record in records) else _HELD_OUT
        for key, (label, style) in {"loss": ("training loss", "-"), **taus}.items():
            if points := [(record["step"], record[key]) for record in records if record.get(key) is not None]:
                panel = loss_ax if key == "loss" else tau_ax
                panel.plot(*zip(*points, strict=True), style, color=colour, label=f"{kind}: {label}")
        for step in (record["step"] for record in records if record.get("chosen")):
            for panel in dict.fromkeys((loss_ax, tau_ax)):
                panel.axvspan(step, step, color=colour, alpha=0.3, linewidth=3, label=f"{kind}: chosen step {step:,}")
    marks = {str(mark.get_label()): mark for panel in (loss_ax, tau_ax) for mark in (*panel.lines, *panel.patches)}
    if ax is None:
        figure.legend(marks.values(), marks.keys(), fontsize=8, loc="outside lower center", ncols=2)
    else:
        tau_ax.legend(marks.values(), marks.keys(), fontsize=8)
    return figure


def _training_axes(ax: Axes | None, validated: bool) -> tuple[Figure, Axes, Axes]:
    tau_ax = None
    if ax is None and validated:
        from matplotlib import pyplot

        ax, tau_ax = pyplot.subplots(2, sharex=True, figsize=(7, 5.5), layout="constrained")[1]
        prepare(tau_ax, "")
    figure, ax = prepare(ax, "Training")
    (tau_ax or ax).set_xlabel("step")
    ax.set_ylabel("loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if validated:
        tau_ax = tau_ax or ax.twinx()
        tau_ax.set_ylabel("tau")
    return figure, ax, tau_ax or ax


def explanation(explanation: Explanation, ax: Axes | None = None) -> Figure:
    """The ten largest parts of an explanation, and the rest as one."""
    if not isinstance(explanation, Explanation):
        raise wrong_kind("an explanation, as `explain` returns", explanation)
    parts = [part for part in explanation.parts if part.cost]
    bars = [(f"{' and '.join(map(str, part.nodes))} {part.what}"[:60].strip(), part.cost) for part in parts[:_PARTS]]
    if rest := parts[_PARTS:]:
        bars.append((f"{len(rest):,} others", sum(part.cost for part in rest)))
    figure, ax = prepare(ax, explanation.title.replace(", ", "\n", 1), (8, 1.6 + 0.3 * len(bars)))
    ax.barh(range(len(bars)), [cost for _, cost in bars], color=[ORANGE if cost > 0 else BLUE for _, cost in bars])
    ax.set_yticks(range(len(bars)), [text(name) for name, _ in bars], fontsize=8)
    if bars:
        ax.axvline(0, color=GREY, linewidth=0.8)
    else:
        ax.text(0.5, 0.5, "no difference", ha="center", va="center", transform=ax.transAxes)
    ax.invert_yaxis()
    unit = ", in log runtime" if explanation.has_scale else ""
    ax.set_xlabel(f"the model's cost{unit} (right is slower)")
    return figure


def tuning(tuner: Tuner, ax: Axes | None = None) -> Figure:
    """Each trial's runtime and the best so far, over the default's, or else over the first that succeeded."""
    if not isinstance(tuner, Tuner):
        raise wrong_kind("a `Tuner`", tuner)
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
