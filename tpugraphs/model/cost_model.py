"""The one interface to every architecture, ensemble and corrected model."""

import copy
import functools
import warnings
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import counted, some_names
from tpugraphs._base.errors import InputError, check_flags
from tpugraphs.graph.graphs import Graph, Indices, Kind, LayoutGraph, check_graph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.model.corrected import corrected_parts
from tpugraphs.model.correction.fitting import Correction, fit_correction
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.folders import writes_files
from tpugraphs.model.measured import Known, Subject, applying_to, check_unit
from tpugraphs.model.runs import RunFiles
from tpugraphs.nn.parts import Part
from tpugraphs.profiler.timing.estimate import Estimate


class CostModel:
    """Weights for layout and for tile graphs, and the measurements that correct them. It never changes.

    Get one from `load_model`, `train` or `ensemble`.
    """

    def __init__(
        self, ensembles: dict[Kind, Ensemble], known: Known | None = None, log: list[dict[str, Any]] | None = None
    ) -> None:
        is_whole = isinstance(ensembles, dict) and all(isinstance(each, Ensemble) for each in ensembles.values())
        if not (is_whole and isinstance(known, dict | None) and isinstance(log, list | None)):
            raise InputError("a CostModel comes from `load_model`, `train` or `ensemble`")
        self.ensembles, self.known, self._log = ensembles, known or {}, log or []
        # By kind, program, trips and whether with the search prior: any candidates that it depends on, and the fit.
        self._corrections: dict[tuple[Kind, str, str, bool], tuple[str, Correction]] = {}

    def predict(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """A float64 for each config, lower for a faster one. Differences estimate those of log runtime.

        A plain score depends on the graph and that config alone, unless the model is an ensemble of ranks. With
        `search_prior`, how often a layout graph's candidates use each option counts too, which helps where a genetic
        search made them.
        """
        scores = self.prior_scores(graph, search_prior)
        if self.measurements(graph) and graph.num_configs:
            return self._correction(graph, search_prior).scores(graph, scores)
        return scores

    def predict_runtime(self, graph: Graph) -> np.ndarray:
        """Each config's runtime in seconds on a TPU v3 or, once this program has measurements, in their unit."""
        ensemble = self._ensemble(graph)
        if not (ensemble.has_scale or ensemble.is_outside):
            raise InputError(
                f"{graph.name}: the scores of {ensemble.arch} rank configs, and have no unit of time, as its training "
                'learned their order and not their scale; a full training with loss="pairwise" learns both'
            )
        if self.measurements(graph):
            return np.exp(self.predict(graph) + self._correction(graph).offset) if graph.num_configs else np.zeros(0)
        if not ensemble.gives_seconds:
            raise InputError(
                f"{graph.name}: the scores of {ensemble.arch} rank configs, and have no unit of time; "
                "`update` with a measured runtime gives them one"
            )
        if loops := graph.program.unknown_loops:
            raise InputError(
                f"{graph.name}: its runtime cannot be known, as it has {counted(len(loops), 'loop')} of unknown trips "
                f"(at {some_names(loops)}); `graph.with_trips` gives them, or `update` a measured runtime"
            )
        return self.in_seconds(graph, self.prior_scores(graph))

    def in_seconds(self, graph: Graph, plain_scores: np.ndarray) -> np.ndarray:
        """A program takes the timing model's time as written, times the exponential of the difference in score."""
        if not isinstance(graph, LayoutGraph) or not graph.num_configs:
            return np.exp(plain_scores)
        estimate, default = Estimate.as_written(graph), graph.default_config
        if unknown := list(estimate.kernels.unknown):
            message = f"{graph.name}: it takes at least these times, as the cost of {some_names(unknown)} is unknown"
            warnings.warn(message, stacklevel=3)
        as_written = self.prior_scores(graph.alone(graph.as_written))[0] if default is None else plain_scores[default]
        return estimate.seconds * np.exp(plain_scores - as_written)

    def gives_runtime(self, graph: Graph) -> bool:
        """Whether `predict_runtime` has an answer: from measurements, or in seconds where all trips are known."""
        if self.measurements(graph):
            return self.has_scale(graph)
        return self.gives_seconds(graph) and not graph.program.unknown_loops

    def gives_seconds(self, graph: Graph) -> bool:
        """Whether differences in score, without measurements, are those of a log of seconds."""
        return self._ensemble(graph).gives_seconds

    def has_scale(self, graph: Graph) -> bool:
        """Whether differences of the scores of `graph` can be read as ratios of runtimes."""
        ensemble = self._ensemble(graph)
        return ensemble.has_scale or (ensemble.is_outside and bool(self.measurements(graph)))

    def doubt(self, graph: Graph) -> float | None:
        """A factor on the errors of this graph's scores: 1 where the model was taught nothing like it, and less as
        far as it is trusted. It is None where the scores are an outside predictor's, and have no known unit."""
        ensemble = self._ensemble(graph)
        return ensemble.doubt(graph) if self.measurements(graph) or not ensemble.is_outside else None

    def network_share(self, graph: Graph) -> float | None:
        """How far the gate lets the network count in a graph's scores.

        Args:
            graph: A layout or tile graph with at least one config.

        Returns:
            From 0, where the scores are the analytical model's, to 1. None for a model with no gate.
        """
        return self._ensemble(graph).network_share(check_graph(graph, needs_configs=True))

    def ungated(self) -> "CostModel":
        """The model with its gate fully open, so that the network counts in full on every graph."""
        return CostModel({kind: each.ungated for kind, each in self.ensembles.items()}, self.known, self._log)

    @property
    def has_search_prior(self) -> bool:
        """A blend has none if no member has one."""
        return not self.ensembles["layout"].is_blend or self.ensembles["layout"].has_search_prior

    def among(self, graph: Graph) -> "CostModel":
        """A model with the same scores of this graph, which judges any other config of its program on its own."""
        model = copy.copy(self)
        model.ensembles = self.ensembles | {graph.kind: self._ensemble(graph).among(graph)}
        return model

    def prior_scores(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """The scores that `predict` would give without any measurements."""
        check_flags(search_prior=search_prior)
        return self._ensemble(graph).score(graph, bool(search_prior))

    def uncertainty(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """For each config, the standard deviation of its score against a typical config's.

        It is smaller on a graph that the model was taught, and measurements shrink it.
        """
        if not len(scores := self.prior_scores(graph, search_prior)):
            return scores
        return self._correction(graph, search_prior).deviation(graph, scores, self._ensemble(graph).doubt(graph))

    def parts(self, pair: Graph) -> list[Part]:
        """Split the plain score of a graph's config 1 less that of its config 0, if the architecture can."""
        if check_graph(pair).num_configs != 2:
            raise InputError(f"{pair.name}: parts are those of two configs, as `select` gives, not {pair.num_configs}")
        own = self._ensemble(pair).parts(pair)
        if not self.measurements(pair):
            return own
        return corrected_parts(pair, self.prior_scores(pair), own, self._correction(pair))

    def _correction(self, graph: Graph, search_prior: bool = False) -> Correction:
        ensemble, search_prior = self._ensemble(graph).among(graph), bool(search_prior) and graph.kind == "layout"
        key = (graph.kind, graph.program.as_written.digest, graph.program.digest, search_prior)
        hashes = config_hashes(ensemble.candidates or graph) if search_prior or ensemble.is_blend else np.zeros(0)
        candidates = xxhash.xxh3_64_hexdigest(np.sort(hashes).tobytes())
        if key not in self._corrections or self._corrections[key][0] != candidates:
            score = functools.partial(ensemble.score, search_prior=search_prior)
            self._corrections[key] = candidates, fit_correction(graph, self.measurements(graph), score)
        return self._corrections[key][1]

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
            return self
        if earlier := self.measurements(graph):
            check_unit(measured, earlier, "the model's measurements", graph)
        subject, known = Subject.of(graph), dict(self.known)
        known[subject] = known.pop(subject).joined(measured) if subject in known else measured
        model = CostModel(self.ensembles, known, self._log)
        model._corrections = {key: fit for key, fit in self._corrections.items() if key[:2] != subject[:2]}
        return model

    def measurements(self, graph: Graph) -> Measurements | None:
        """All that the model was told of this graph's program."""
        return applying_to(check_graph(graph), self.known)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The training log: the lines of `metrics.jsonl`."""
        return copy.deepcopy(self._log)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a run folder, which `load_model` reads. Under `torchrun`, only rank 0 writes."""
        folder = as_path(path)
        check_flags(overwrite=overwrite)
        files = RunFiles.of(self.ensembles, self.known, self._log)
        if writes_files():
            files.save(folder, overwrite)

    def overlap(self, graph: Graph) -> str | None:
        """How this graph is not new to the model, in words, or None if it is new."""
        seen = self._ensemble(graph).provenance
        if graph.program.fingerprint in seen.trained_on:
            return "was in the model's training set"
        if graph.program.fingerprint in seen.selected_on:
            return "was used to select the model's weights"
        if self.measurements(graph):
            return "has measurements in the model"
        return "shares a program with the training set" if graph.program_name in seen.programs else None

    def account(self, kind: Kind, collection: str) -> str:
        """Which weights rank this collection, in words."""
        ensemble = self.ensembles[kind]
        weights = f"{kind} weights ({ensemble.arch})"
        if ensemble.provenance.trained_on and collection not in ensemble.provenance.collections and kind == "layout":
            weights = f"general {weights}, which never saw this collection"
        return f"the shipped {weights}" if ensemble.shipped else f"the run's {weights}"

    def __repr__(self) -> str:
        parts = [f"{kind} {ensemble.summary}" for kind, ensemble in self.ensembles.items()]
        if count := sum(len(measured.runtimes) for measured in self.known.values()):
            parts.append(f"{count:,} measurements")
        return f"<CostModel: {'; '.join(parts)}>"

    def _ensemble(self, graph: Graph) -> Ensemble:
        return self.ensembles[check_graph(graph).kind]
