"""The one interface to every architecture, ensemble and corrected model."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from tpugraphs.correction.correction import Correction
from tpugraphs.correction.measurements import Measurements
from tpugraphs.display import counted
from tpugraphs.errors import InputError, check_flags
from tpugraphs.graph.facts import some_nodes
from tpugraphs.graph.graphs import Graph, Indices, Kind, check_graph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.io.atomic import PathLike, as_path
from tpugraphs.model.folders import check_free, forget_training, held, writes_files
from tpugraphs.model.measured import Subject, applying_to, check_unit
from tpugraphs.model.posterior import CorrectedScores, fit_correction
from tpugraphs.model.ranker import Ranker
from tpugraphs.model.runs import Run, check_storable, write_run
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Posterior


class CostModel:
    """Weights for layout and for tile graphs, and the measurements that correct them. It never changes.

    Get one from `load_model`, `train` or `ensemble`.
    """

    def __init__(self, run: Run) -> None:
        if not isinstance(run, Run):
            raise InputError("a CostModel comes from `load_model`, `train` or `ensemble`")
        self.run = run
        # By kind, program, trips and whether with the search prior: any candidates that it depends on, and the fit.
        self._corrections: dict[tuple[Kind, str, str, bool], tuple[str, Correction]] = {}

    def predict(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """A float64 for each config, lower for a faster one. Differences estimate those of log runtime.

        A plain score depends on the graph and that config alone, unless the model is an ensemble of ranks. With
        `search_prior`, how often a layout graph's candidates use each option counts too, which helps where a genetic
        search made them.
        """
        if self.measurements(graph) and graph.num_configs:
            return self.posterior(graph, search_prior).scores()
        return self.prior_scores(graph, search_prior)

    def predict_runtime(self, graph: Graph) -> np.ndarray:
        """Each config's runtime in seconds or, once this program has measurements, in their unit."""
        if self.measurements(graph):
            if not graph.num_configs:
                return np.zeros(0)
            posterior = self.posterior(graph)
            return np.exp(posterior.scores() + posterior.offset())
        if not (ranker := self._ranker(graph)).gives_seconds:
            raise InputError(
                f"{graph.name}: the scores of {ranker.arch} rank configs, and have no unit of time; "
                "`update` with a measured runtime gives them one"
            )
        if loops := graph.program.unknown_loops:
            raise InputError(
                f"{graph.name}: its runtime cannot be known, as it has {counted(len(loops), 'loop')} of unknown trips "
                f"(at {some_nodes(loops, 5)}); `graph.with_trips` gives them, or `update` a measured runtime"
            )
        return np.exp(self.prior_scores(graph))

    def gives_runtime(self, graph: Graph) -> bool:
        """Whether `predict_runtime` has an answer: from measurements, or in seconds where all trips are known."""
        return bool(self.measurements(graph)) or (self.gives_seconds(graph) and not graph.program.unknown_loops)

    def gives_seconds(self, graph: Graph) -> bool:
        """Whether a score without measurements is a log of seconds, with one trip of each loop of unknown trips."""
        return self._ranker(graph).gives_seconds

    def doubt(self, graph: Graph) -> float | None:
        """A factor on the errors of this graph's scores: 1 where the model was taught nothing like it, and less as
        far as it is trusted. It is None where the scores are an outside predictor's, and have no known unit."""
        ranker = self._ranker(graph)
        return ranker.doubt(graph) if self.measurements(graph) or ranker.has_a_unit else None

    @property
    def has_search_prior(self) -> bool:
        """A blend has none if no member has one."""
        ranker = self.run.rankers["layout"]
        return not ranker.votes or ranker.has_search_prior

    def among(self, graph: Graph) -> "CostModel":
        """A model with the same plain scores of this graph, which judges any other config of its program on its own."""
        ranker = self._ranker(graph)
        if (fixed := ranker.among(graph)) is ranker:
            return self
        return CostModel(replace(self.run, rankers={**self.run.rankers, graph.kind: fixed}))

    def prior_scores(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """The scores that `predict` would give without any measurements."""
        check_flags(search_prior=search_prior)
        return self._ranker(graph).score(graph, bool(search_prior))

    def uncertainty(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """For each config, the standard deviation of its score against a typical config's.

        It is smaller on a graph that the model was taught, and measurements shrink it.
        """
        return self.posterior(graph, search_prior).deviation() if check_graph(graph).num_configs else np.zeros(0)

    def parts(self, pair: Graph) -> list[Part]:
        """Split the plain score of a graph's config 1 less that of its config 0, if the architecture can."""
        ranker = self._ranker(pair)
        if pair.num_configs != 2:
            raise InputError(f"{pair.name}: parts are those of two configs, as `select` gives, not {pair.num_configs}")
        if self.measurements(pair):
            return self.posterior(pair).parts()
        own = ranker.own_posterior(pair, None, False)
        return own.parts() if own else ranker.parts(pair)

    def posterior(self, graph: Graph, search_prior: bool = False) -> Posterior:
        """What the model believes of these configs: by its architecture's own correction, or by the general one."""
        check_flags(search_prior=search_prior)
        ranker, measured = self._ranker(graph), self.measurements(graph)
        search_prior = bool(search_prior) and graph.kind == "layout"
        if own := ranker.own_posterior(graph, measured, search_prior):
            return own
        key = (graph.kind, graph.program.as_written.digest, graph.program.digest, search_prior)
        counts_candidates = search_prior or (ranker.votes and not ranker.ranked_among)
        hashes = np.sort(config_hashes(graph)) if counts_candidates else np.zeros(0)
        candidates, ranker = xxhash.xxh3_64_hexdigest(hashes.tobytes()), ranker.among(graph)
        if key not in self._corrections or self._corrections[key][0] != candidates:
            self._corrections[key] = candidates, fit_correction(ranker, graph, measured, search_prior)
        return CorrectedScores(ranker, graph, search_prior, self._corrections[key][1])

    def update(self, graph: Graph, indices: Indices, runtimes: ArrayLike) -> "CostModel":
        """A new model that also knows these runtimes of these configs. Only this program's scores change.

        Any unit will do, if all measurements of one program share it. Runtimes that plainly do not are refused.
        """
        measured = Measurements.of(check_graph(graph), indices, runtimes)
        if count := len(measured.runtimes):
            check_unit(measured, measured.select(measured.runtimes.argsort()[[count // 2]]), "the others", graph)
        return self.told(graph, measured)

    def told(self, graph: Graph, measured: Measurements) -> "CostModel":
        """As `update`, for configs that the graph need not list."""
        if not len(measured.runtimes):
            return CostModel(self.run)
        if earlier := self.measurements(graph):
            check_unit(measured, earlier, "the model's measurements", graph)
        subject, known = Subject.of(graph), dict(self.run.measurements)
        known[subject] = known.pop(subject).joined(measured) if subject in known else measured
        model = CostModel(replace(self.run, measurements=known))
        model._corrections = {key: fit for key, fit in self._corrections.items() if key[:2] != subject[:2]}
        return model

    def measurements(self, graph: Graph) -> Measurements | None:
        """All that the model was told of this graph's program."""
        return applying_to(check_graph(graph), self.run.measurements)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The training log: the lines of `metrics.jsonl`."""
        return copy.deepcopy(self.run.metrics)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a run folder, which `load_model` reads. Under `torchrun`, only rank 0 writes."""
        folder = as_path(path)
        check_flags(overwrite=overwrite)
        check_storable(self.run)
        if writes_files():
            with held(folder):
                check_free(folder, overwrite)
                write_run(self.run, folder)
                forget_training(folder)

    def overlap(self, graph: Graph) -> str | None:
        """How this graph is not new to the model, in words, or None if it is new."""
        seen = self._ranker(graph).provenance
        if graph.program.fingerprint in seen.trained_on:
            return "was in the model's training set"
        if graph.program.fingerprint in seen.selected_on:
            return "was used to select the model's weights"
        if self.measurements(graph):
            return "has measurements in the model"
        return "shares a program with the training set" if graph.program_name in seen.programs else None

    def account(self, kind: Kind, collection: str) -> str:
        """Which weights rank this collection, in words."""
        ranker = self.run.rankers[kind]
        weights = f"{kind} weights ({ranker.arch})"
        if ranker.provenance.trained_on and collection not in ranker.provenance.collections and kind == "layout":
            weights = f"general {weights}, which never saw this collection"
        return f"the shipped {weights}" if ranker.shipped else f"the run's {weights}"

    def __repr__(self) -> str:
        parts = [f"{kind} {ranker.summary}" for kind, ranker in self.run.rankers.items()]
        if count := sum(len(measured.runtimes) for measured in self.run.measurements.values()):
            parts.append(f"{count:,} measurements")
        return f"<CostModel: {'; '.join(parts)}>"

    def _ranker(self, graph: Graph) -> Ranker:
        return self.run.rankers[check_graph(graph).kind]
