"""A user's conv on shared states, against the same conv on the plain route."""

import functools
from collections.abc import Iterator
from pathlib import Path

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.models import PASSES, check_alone, seconds_by_passes
from scripts.benchmarks.real import by_graph
from scripts.benchmarks.training import STEPS, check_forward, rate
from scripts.results.attention import PLAIN, SHARED
from tpugraphs.progress import silence
from tpugraphs.training.starts import fresh

# The defaults for a few graphs, and for 40 or more.
_WIDTHS = (32, 64)


def rates(files: list[Path]) -> Iterator[str]:
    return (_rates(files, width) for width in _WIDTHS)


def _rates(files: list[Path], width: int) -> str:
    rows, size = {}, {"width": width, "layers": 2}
    for graph in map(tg.load, files):
        with silence():
            model = tg.train([graph], arch=SHARED, settings=size, steps=5, device="cpu")
        check_alone(model, graph)
        check_forward(model, graph)
        shared = graph.num_configs / seconds(functools.partial(model.predict, graph))
        plain = graph.num_configs / seconds_by_passes(fresh("layout", PLAIN, **size).scorers[0], graph)
        shared_training, plain_training = (rate(graph, arch, size)[1] for arch in (SHARED, PLAIN))
        rows[graph.name] = {
            "shared, scored": shared,
            "plain, scored": plain,
            "scoring, shared over plain": shared / plain,
            "shared, trained on": shared_training,
            "plain, trained on": plain_training,
            "training, shared over plain": shared_training / plain_training,
        }
    return by_graph(
        f"Configs a second with two layers of GATv2, {width} wide, by processor time on one thread. Scoring "
        f"includes the features, and the plain route's is {PASSES} passes scaled up to all distinct configs. Training "
        f"is the first {STEPS} steps, each with its own default number of configs.",
        rows,
    )
