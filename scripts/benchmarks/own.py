"""A user's conv on shared states, against the same conv in an unshared module."""

from collections.abc import Iterator
from pathlib import Path

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.models import check_alone
from scripts.benchmarks.real import by_graph
from scripts.benchmarks.training import STEPS, check_forward, rate
from scripts.results.attention import SHARED, UNSHARED
from tpugraphs._base.progress import silence

# The defaults for a few graphs, and for 40 or more.
_WIDTHS = (32, 64)
_CALLS = 10


def rates(files: list[Path]) -> Iterator[str]:
    """Yield a table of shared against unshared throughput for each width.

    Args:
        files: The measured layout graphs.
    """
    return (_rates(files, width) for width in _WIDTHS)


def _scored(graph: tg.Graph, shared: tg.CostModel, unshared: tg.CostModel) -> tuple[float, float]:
    """The quick one is timed before the slow one and after it, so that both meet the same state of the machine."""
    before = seconds(lambda: [shared.predict(graph) for _ in range(_CALLS)], 1)
    slow = seconds(lambda: unshared.predict(graph), 1)
    after = seconds(lambda: [shared.predict(graph) for _ in range(_CALLS)], 1)
    return graph.num_configs * 2 * _CALLS / (before + after), graph.num_configs / slow


def _rates(files: list[Path], width: int) -> str:
    rows = {}
    size = {"width": width, "layers": 2}
    for graph in map(tg.load, files):
        with silence():
            models = [tg.train([graph], arch=arch, settings=size, steps=5, device="cpu") for arch in (SHARED, UNSHARED)]
        check_alone(models[0], graph)
        check_forward(models[0], graph)
        shared, unshared = _scored(graph, *models)
        shared_training, unshared_training = (rate(graph, arch, size)[1] for arch in (SHARED, UNSHARED))
        rows[graph.name] = {
            "shared, scored": shared,
            "unshared, scored": unshared,
            "scoring, shared over unshared": shared / unshared,
            "shared, trained on": shared_training,
            "unshared, trained on": unshared_training,
            "training, shared over unshared": shared_training / unshared_training,
        }
    return by_graph(
        f"Configs a second with two layers of GATv2, {width} wide, by processor time on one thread. Scoring is "
        f"`predict` on all configs: once unshared, and the mean of {2 * _CALLS} calls on shared states. "
        f"Training is the first {STEPS} steps, each with its own default number of configs.",
        rows,
    )
