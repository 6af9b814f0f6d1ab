"""Plots of how a model, a training run or a tuner did."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tpugraphs._base.display import format_number
from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs.evaluation.metrics import graph_submitted_tau, sampled_ranks, top_k_slowdown
from tpugraphs.evaluation.predictors import check_scores
from tpugraphs.graph.graphs import Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.plots.style import BLUE, GREY, ORANGE, describe_labels, escape_text, percent_labels, prepare_axes
from tpugraphs.tuning.explain import Explanation
from tpugraphs.tuning.tuner import Tuner

_MAX_K = 1000
_MAX_BARS = 10
_MAX_LABEL_LETTERS = 60
# The label and the line style of each key of a metrics log.
_LOSS_CURVE = {"loss": ("training loss", "-")}
_VALIDATION_CURVES = {
    "valid_tau": ("validation tau-b", ":"),
    "valid_submitted_tau": ("validation tau, as submitted", "--"),
}
_HELD_OUT_CURVES = {"selection_tau": ("held-out tau", "--")}


def ranks(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """Plot the predicted rank of up to 1,500 configs against their true rank.

    A perfect ranking lies on the diagonal. Tied scores share a rank, and form a row.

    Args:
        graph: A labelled graph of either kind.
        scores: (configs,) predicted costs, as from `model.predict(graph)`. Lower is faster.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph has no labels, or there is not one score for each config.
    """
    labels = describe_labels(graph)
    scores = check_scores(scores, graph)
    title = f"{graph.name}\nsubmitted tau {format_number(graph_submitted_tau(graph, scores))}, {labels}"
    return draw_ranks(sampled_ranks(scores, graph.runtimes), title, ax)


def draw_ranks(points: np.ndarray, title: str, ax: Axes | None) -> Figure:
    """Draw the plot of `ranks` from ranks that were sampled before, as an evaluation's report holds them.

    Args:
        points: (2, configs) the ranks by runtime and by score, from 0 to 1.
        title: The title, which may have several lines.
        ax: The axes to draw on, or None for a new figure.

    Returns:
        The figure that holds the plot.
    """
    true_ranks, predicted_ranks = points
    figure, ax = prepare_axes(ax, title, (4.5, 4.5))
    ax.plot((0, 1), (0, 1), color=GREY, linewidth=0.8)
    dot_area = 8 if len(true_ranks) > 200 else 24
    ax.scatter(true_ranks, predicted_ranks, s=dot_area, color=BLUE, alpha=0.5, linewidths=0)
    ax.set(xlabel="rank by runtime, fastest first", ylabel="rank by score", xlim=(0, 1), ylim=(0, 1))
    return figure


def top_k(graph: Graph, scores: np.ndarray, ax: Axes | None = None) -> Figure:
    """Plot the top-k slowdown for k up to 1,000, beside that of a random pick of k configs.

    The top-k slowdown is how much slower the best of the k best-scored configs is than the fastest of all.

    Args:
        graph: A labelled graph of either kind.
        scores: (configs,) predicted costs, as from `model.predict(graph)`. Lower is faster.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph has no labels, or there is not one score for each config.
    """
    labels = describe_labels(graph)
    scores = check_scores(scores, graph)
    figure, ax = prepare_axes(ax, f"{graph.name}, {labels}")
    ks = np.unique(np.geomspace(1, min(graph.num_configs, _MAX_K), 25).round().astype(int))
    tied_scores = np.zeros(graph.num_configs)
    for curve_scores, label, colour in ((scores, "model", BLUE), (tied_scores, "random pick", GREY)):
        slowdowns = [top_k_slowdown(curve_scores, graph.runtimes, k) for k in ks]
        ax.plot(ks, slowdowns, ".-", label=label, color=colour)
    ax.set_yscale("symlog", linthresh=1e-3)
    ax.set(xscale="log", xlabel="k", ylabel="top-k slowdown", ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:g}")
    percent_labels(ax.yaxis)
    ax.legend()
    return figure


def training(model: CostModel, ax: Axes | None = None) -> Figure:
    """Plot the training loss by step, Kendall's tau on any validation or held-out graphs, and the step that was kept.

    Args:
        model: A model that `train` fitted in steps, with its `metrics` log.
        ax: The axes to draw on, which get a second y axis for tau. Default: a new figure, with a second panel for tau.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The model has no metrics log.
    """
    if not isinstance(model, CostModel):
        raise wrong_type("a model, as `train` returns", model)
    records_by_network: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for record in model.metrics:
        records_by_network.setdefault((record["kind"], record.get("member", 0)), []).append(record)
    if not records_by_network:
        raise InputError("this model has no metrics log: only one that `train` fitted in steps has")

    has_tau = any(record.keys() & (_VALIDATION_CURVES | _HELD_OUT_CURVES) for record in model.metrics)
    figure, loss_ax, tau_ax = _training_axes(ax, has_tau)
    for (kind, _), records in records_by_network.items():
        _draw_training_curves(loss_ax, tau_ax, kind, records)

    # The members of an ensemble share their labels, and so one entry of the legend.
    handles = {
        str(artist.get_label()): artist for panel in (loss_ax, tau_ax) for artist in (*panel.lines, *panel.patches)
    }
    if ax is None:
        figure.legend(handles.values(), handles.keys(), fontsize=8, loc="outside lower center", ncols=2)
    else:
        tau_ax.legend(handles.values(), handles.keys(), fontsize=8)
    return figure


def explanation(explanation: Explanation, ax: Axes | None = None) -> Figure:
    """Plot the ten largest parts of an explanation, and the rest as one. Bars to the right make the config slower.

    Args:
        explanation: What `tg.explain` returned.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.
    """
    if not isinstance(explanation, Explanation):
        raise wrong_type("an explanation, as `explain` returns", explanation)
    parts = [part for part in explanation.parts if part.cost]
    labels = []
    costs = []
    for part in parts[:_MAX_BARS]:
        nodes = " and ".join(map(str, part.nodes))
        labels.append(f"{nodes} {part.what}"[:_MAX_LABEL_LETTERS].strip())
        costs.append(part.cost)
    others = parts[_MAX_BARS:]
    if others:
        labels.append(f"{len(others):,} others")
        costs.append(sum(part.cost for part in others))

    figure, ax = prepare_axes(ax, explanation.title.replace(", ", "\n", 1), (8, 1.6 + 0.3 * len(costs)))
    ax.barh(range(len(costs)), costs, color=[ORANGE if cost > 0 else BLUE for cost in costs])
    ax.set_yticks(range(len(costs)), list(map(escape_text, labels)), fontsize=8)
    if costs:
        ax.axvline(0, color=GREY, linewidth=0.8)
    else:
        ax.text(0.5, 0.5, "no difference", ha="center", va="center", transform=ax.transAxes)
    ax.invert_yaxis()
    unit = ", in log runtime" if explanation.has_scale else ""
    ax.set_xlabel(f"the model's cost{unit} (right is slower)")
    return figure


def tuning(tuner: Tuner, ax: Axes | None = None) -> Figure:
    """Plot each trial's runtime and the best so far. A cross marks a failed trial.

    Runtimes are relative to the default config's, or else to that of the first trial that succeeded.

    Args:
        tuner: A `Tuner` with its trials so far.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: No trial has succeeded yet.
    """
    if not isinstance(tuner, Tuner):
        raise wrong_type("a `Tuner`", tuner)
    if tuner.best is None:
        raise InputError(f"{tuner.graph.name}: the tuner has no successful trial yet")
    runtimes = np.array([trial.runtime or np.nan for trial in tuner.trials])
    has_failed = np.isnan(runtimes)
    default_runtime = tuner.default.runtime if tuner.default else None
    slowdowns = runtimes / (default_runtime or runtimes[~has_failed][0]) - 1
    trial_numbers = np.arange(1, len(runtimes) + 1)

    figure, ax = prepare_axes(ax, f"Tuning {tuner.graph.name}")
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(trial_numbers, slowdowns, "o", color=GREY, label="trial")
    ax.step(trial_numbers, np.fmin.accumulate(slowdowns), where="post", color=BLUE, label="best so far")
    if has_failed.any():
        ax.plot(trial_numbers[has_failed], np.zeros(has_failed.sum()), "x", color=ORANGE, label="failed")
    # On a linear scale, a very slow trial would hide the gain.
    if np.nanmax(slowdowns) > 10 * max(-np.nanmin(slowdowns), 1e-3):
        ax.set_yscale("symlog", linthresh=1e-3)
    ax.set(xlabel="measurements", ylabel=f"runtime against the {'default' if default_runtime else 'first'}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    percent_labels(ax.yaxis)
    ax.legend()
    return figure


def _training_axes(ax: Axes | None, has_tau: bool) -> tuple[Figure, Axes, Axes]:
    """Return the figure, the axes for the loss, and the axes for tau, which are the same if there is no tau."""
    tau_ax = None
    if ax is None and has_tau:
        from matplotlib import pyplot

        _, (ax, tau_ax) = pyplot.subplots(2, sharex=True, figsize=(7, 5.5), layout="constrained")
        prepare_axes(tau_ax, "")
    figure, loss_ax = prepare_axes(ax, "Training")
    (tau_ax or loss_ax).set_xlabel("step")
    loss_ax.set_ylabel("loss")
    loss_ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if has_tau:
        tau_ax = tau_ax or loss_ax.twinx()
        tau_ax.set_ylabel("tau")
    return figure, loss_ax, tau_ax or loss_ax


def _draw_training_curves(loss_ax: Axes, tau_ax: Axes, kind: str, records: list[dict[str, Any]]) -> None:
    """Draw the curves of one network, and mark its chosen step."""
    colour = BLUE if kind == "layout" else ORANGE
    tau_curves = _VALIDATION_CURVES if any("valid_tau" in record for record in records) else _HELD_OUT_CURVES
    for panel, curves in ((loss_ax, _LOSS_CURVE), (tau_ax, tau_curves)):
        for key, (label, line_style) in curves.items():
            logged = [record for record in records if record.get(key) is not None]
            if logged:
                steps = [record["step"] for record in logged]
                values = [record[key] for record in logged]
                panel.plot(steps, values, line_style, color=colour, label=f"{kind}: {label}")

    panels = [loss_ax] if tau_ax is loss_ax else [loss_ax, tau_ax]
    chosen_steps = [record["step"] for record in records if record.get("chosen")]
    for step in chosen_steps:
        for panel in panels:
            panel.axvspan(step, step, color=colour, alpha=0.3, linewidth=3, label=f"{kind}: chosen step {step:,}")
