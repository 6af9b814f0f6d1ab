"""Which model says best what a layout config gains, on the corpus's held-out programs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.maintain.build_weights import SETTINGS
from scripts.results import contenders, corpus, recipes
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.ordering import ranking
from tpugraphs.profiler.timing.chips import shipped_chip
from tpugraphs.profiler.timing.estimate import Estimate

_AS_SHIPPED = contenders.Contender("gnn as shipped", "gnn", SETTINGS)


def _timing_scores(graph: LayoutGraph) -> np.ndarray:
    chip = shipped_chip("v3")
    configs = map(graph.config, range(graph.num_configs))
    return np.log([Estimate.of(graph, config, chip).seconds for config in configs])


def _row(predict: Callable[[LayoutGraph], np.ndarray], graphs: Sequence[LayoutGraph]) -> list[str]:
    figures = []
    for graph in graphs:
        scores = predict(graph)
        labels = np.log(graph.runtimes)
        predicted = scores - scores[graph.default_config]
        estimated = labels - labels[graph.default_config]
        best = ranking(graph, scores)[0]
        gains = -np.expm1([predicted[best], estimated[best]])
        figures.append([graph_submitted_tau(graph, scores), np.abs(predicted - estimated).mean(), *gains])
    tau, error, promised, real = np.mean(figures, axis=0)
    return [f"{tau:.3f}", f"{error:.3f}", f"{promised:.1%}", f"{real:.1%}"]


def gains(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table with every fourth program held out, and one with whole families held out.

    Args:
        data: Not used, as the corpus is in the repository.
        work: Where runs are kept.
    """
    programs = corpus.programs()
    splits = {"every fourth program": programs[::4], "the dot-heavy families": corpus.dot_heavy(programs)}
    for name, held_out in splits.items():
        rest = [program for program in programs if program not in held_out]
        models = {
            _AS_SHIPPED.name: _AS_SHIPPED.train(work / f"gains-without-{name.replace(' ', '-')}", rest).predict,
            "physical": contenders.PHYSICAL.train(work, []).predict,
            "timing model": _timing_scores,
        }
        rows = [[model, *_row(predict, held_out)] for model, predict in models.items()]
        headers = ["", "tau", "mean error of log(time / default's)", "best config's gain: predicted", "by its label"]
        yield f"Held out: {name}. Labels are the compiler's estimates.\n\n{recipes.markdown(headers, rows)}"
