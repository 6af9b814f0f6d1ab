"""The one interface to every architecture, ensemble and corrected model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tpugraphs.errors import InputError
from tpugraphs.features.search_prior import SearchPrior
from tpugraphs.graph.graphs import KINDS, Graph, Indices, Kind, LayoutGraph, TileGraph
from tpugraphs.io.atomic import PathLike
from tpugraphs.models.layout_belief import LayoutBelief
from tpugraphs.models.measurements import Measurements
from tpugraphs.models.processes import writes_files
from tpugraphs.models.ranker import Ranker
from tpugraphs.models.runs import Run, check_free, read_run, write_run
from tpugraphs.models.tile_belief import TileBelief
from tpugraphs.progress import log

WEIGHTS = Path(__file__).parents[1] / "weights"
_DRAWS = 24
_UNIT_JUMP = 100


class CostModel:
    """Weights for layout and for tile graphs, and the measurements that correct them. It never changes.

    Get one from `load_model` or `train`.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def predict(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """A float64 for each config, lower for a faster one. Differences estimate those of log runtime.

        A plain score depends on the graph and that config alone. With `search_prior`, how often a layout
        graph's candidates use each option counts too, which helps where a genetic search made them.
        """
        ranker = self._ranker(graph)
        if ranker.arch == "tables":
            return self._posterior(graph, search_prior)(None)
        scores = ranker.score(graph)
        if search_prior and isinstance(graph, LayoutGraph):
            costs = SearchPrior.of(graph.knobs).costs
            for start, options in zip(graph.knobs.option_starts, graph.knobs.options.T, strict=True):
                scores += costs[start:].take(options)
        return scores

    def update(self, graph: Graph, indices: Indices, runtimes: ArrayLike) -> "CostModel":
        """A new model that also knows these runtimes of these configs. Only this program's scores change.

        Any unit will do, if all measurements of one program share it.
        """
        self._need_tables(graph, "be updated")
        return self._told(graph, Measurements.of(graph, indices, runtimes))

    def _told(self, graph: Graph, measured: Measurements) -> "CostModel":
        if not len(measured.runtimes):
            return CostModel(self._run)
        if earlier := self._measured(graph):
            if not 1 / _UNIT_JUMP < np.median(measured.runtimes) / np.median(earlier.runtimes) < _UNIT_JUMP:
                log.warning(
                    "Warning: these runtimes of %s are far from its earlier ones; is the unit the same?", graph.name
                )
            measured = earlier.joined(measured)
        known = {**self._run.measurements, (graph.kind, graph.program.fingerprint): measured}
        return CostModel(replace(self._run, measurements=known))

    def uncertainty(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """For each config, the standard deviation of its score less the median score, over draws of the
        posterior. Measurements shrink it."""
        self._need_tables(graph, "state its uncertainty")
        draw, random = self._posterior(graph, search_prior), np.random.default_rng(0)
        draws = np.stack([draw(random) for _ in range(_DRAWS)])
        return (draws - np.median(draws, axis=1, keepdims=True)).std(axis=0)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a run folder, which `load_model` reads. Under `torchrun`, only rank 0 writes."""
        if writes_files():
            check_free(Path(path).expanduser(), overwrite)
            write_run(self._run, Path(path).expanduser())

    def overlap(self, graph: Graph) -> str | None:
        """How this graph is not new to the model, in words, or None if it is new."""
        seen = self._ranker(graph).provenance
        if graph.program.fingerprint in seen.trained_on:
            return "was in the model's training set"
        if graph.program.fingerprint in seen.selected_on:
            return "was used to select the model's weights"
        if self._measured(graph):
            return "has measurements in the model"
        return "shares a program with the training set" if graph.program_name in seen.programs else None

    def __repr__(self) -> str:
        parts = [f"{kind} {self._run.rankers[kind].summary}" for kind in KINDS]
        if measured := sum(len(it.runtimes) for it in self._run.measurements.values()):
            parts.append(f"{measured:,} measurements")
        return f"<CostModel: {'; '.join(parts)}>"

    def _ranker(self, graph: Graph) -> Ranker:
        if not isinstance(graph, Graph):
            raise InputError(f"expected a graph, as `load` returns, not {type(graph).__name__}")
        return self._run.rankers[graph.kind]

    def _measured(self, graph: Graph) -> Measurements | None:
        known = self._run.measurements
        return known.get((graph.kind, graph.program.fingerprint)) if known else None

    def _need_tables(self, graph: Graph, purpose: str) -> Ranker:
        ranker = self._ranker(graph)
        if ranker.arch != "tables":
            raise InputError(f"a model of the architecture {ranker.arch} cannot {purpose}: only `tables` can")
        return ranker

    def _layout_belief(self, graph: LayoutGraph, search_prior: bool) -> tuple[LayoutBelief, np.ndarray, np.ndarray]:
        """A belief whose graph starts with this one's configs, and the options and runtimes measured."""
        measured = self._measured(graph)
        joint = measured.appended_to(graph) if measured else graph
        assert isinstance(joint, LayoutGraph)
        options, count = joint.knobs.options, graph.num_configs
        search = SearchPrior.of(joint.knobs.with_options(options[:count])) if search_prior else None
        runtimes = measured.runtimes if measured else np.zeros(0)
        return LayoutBelief(self._ranker(graph), joint, search), options[count:], runtimes

    def _tile_belief(self, graph: TileGraph) -> tuple[TileBelief, np.ndarray, np.ndarray]:
        """A belief whose graph starts with this one's configs, and the indices and runtimes measured."""
        measured = self._measured(graph)
        joint = measured.appended_to(graph) if measured else graph
        assert isinstance(joint, TileGraph)
        runtimes = measured.runtimes if measured else np.zeros(0)
        return (
            TileBelief(self._ranker(graph), joint),
            np.arange(graph.num_configs, joint.num_configs),
            runtimes,
        )

    def _posterior(self, graph: Graph, search_prior: bool) -> Callable[[np.random.Generator | None], np.ndarray]:
        if isinstance(graph, TileGraph):
            kernel, indices, runtimes = self._tile_belief(graph)
            return lambda random: kernel.given(indices, runtimes, random)[: graph.num_configs]
        assert isinstance(graph, LayoutGraph)
        belief, options, runtimes = self._layout_belief(graph, search_prior)
        listed = belief.graph.knobs.options[: graph.num_configs]
        return lambda random: belief.tables(belief.given(options, runtimes, random)).scores(listed)


def load_model(*runs: PathLike) -> CostModel:
    """The shipped weights, or the run in a folder, or the ensemble of several runs."""
    if not runs:
        return CostModel(read_run(WEIGHTS / "shipped"))
    return ensemble([CostModel(read_run(Path(folder).expanduser())) for folder in runs])


def model_or_shipped(model: CostModel | None) -> CostModel:
    if not isinstance(model, CostModel | None):
        raise InputError(f"expected a model, as `load_model` returns, not {type(model).__name__}")
    return model or load_model()


def ensemble(models: Sequence[CostModel]) -> CostModel:
    """The mean of the models' scores, each on its own stored scale. It knows the measurements of all."""
    if len(models) == 1:
        return models[0]
    rankers: dict[Kind, Ranker] = {kind: Ranker.mean([it._run.rankers[kind] for it in models]) for kind in KINDS}
    known: dict[tuple[Kind, str], Measurements] = {}
    for model in models:
        for key, measured in model._run.measurements.items():
            if rankers[key[0]].arch != "tables":
                raise InputError("a run with measurements can only join an ensemble of `tables` runs")
            known[key] = known[key].joined(measured) if key in known else measured
    return CostModel(Run(rankers, known))
