"""Cross-validation: each graph is evaluated by weights that never saw it, in training or in checkpoint selection."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpugraphs._base.display import format_list, pluralize
from tpugraphs._base.errors import InputError, check_integer
from tpugraphs._base.progress import log, show_progress, silence
from tpugraphs.data.npz import read_npz
from tpugraphs.data.table_files import write_table
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.evaluation.report import Report
from tpugraphs.graph.graphs import Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.nn.features.cache import Graphs, list_sources
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.fold_folders import PREDICTION_COLUMNS, PREDICTIONS_FILE, claim_crossval_folder, fold_folder
from tpugraphs.training.folds import check_groups, split_into_folds
from tpugraphs.training.options import Options, as_keywords, checked, with_keys
from tpugraphs.training.resuming import claim_folder
from tpugraphs.training.starts import Start, resolve
from tpugraphs.training.train import run_training


@dataclass(frozen=True, repr=False, kw_only=True)
class CrossValidation(Report):
    """The report of a cross-validation. It has all that a report of `tg.evaluate` has, and the scores behind it.

    Attributes:
        predictions: An Arrow table with a row for each config. Its columns are `graph` (the name), `config` (the
            index), `fold`, `score` (from the fold that held the graph out), `runtime` and `collection`.
        models: Each fold's model if `keep_models` was set, and otherwise empty.
    """

    predictions: pa.Table
    models: list[CostModel] = field(default_factory=list)


@dataclass(kw_only=True, eq=False, repr=False)
class _CrossValidationOptions(Options):
    """The options of `train`, and the further keywords that `crossval` documents."""

    by: str = "program"
    folds: int = 5
    groups: Iterable[Hashable] | None = None
    search_prior: bool = False
    keep_models: bool = False


@as_keywords(_CrossValidationOptions)
def crossval(graphs: Graphs, options: _CrossValidationOptions) -> CrossValidation:  # noqa: D417
    """Cross-validate a training: for each fold in turn, train on the other folds and evaluate on that one.

    Layout and tile graphs are split separately, and the layout folds come first. Equal graphs always share a fold,
    whatever their names.

    All the options of `tg.train` apply to each fold. With `out`, each fold is saved as the run `out/fold-N`, which
    `resume` can continue, and the scores as `out/predictions.parquet`. Each event for a callback also has a `fold`.
    Graphs in `valid` are not used for a fold that holds out their program (or with `by="graph"`, an equal graph).

    Args:
        graphs: Labelled graphs, or their npz files.
        by: "program" keeps the graphs of one program in one fold. "graph" holds out one graph at a time.
        folds: The largest number of folds for each kind, at least 2. With `by="graph"` it has no effect.
        groups: A name or a number for each graph. The graphs of one group then share a fold, in place of those of one
            program. Use it for near duplicates, such as one network at several batch sizes.
        search_prior: Whether the scores include the search prior, as in `tg.evaluate`.
        keep_models: Whether to keep each fold's model in the result.

    Returns:
        A report like that of `tg.evaluate`, on every graph while it was held out. It also has `predictions`, an Arrow
        table of each config's out-of-fold score, and `models`.

    Raises:
        InputError: If an option is not valid, all the graphs of a kind fall in one fold, or the model in `init` has
            seen any of the graphs.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graphs = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[:3]
        >>> report = tg.crossval(graphs, groups=["a", "b", "a"], steps=2, keep_models=True)
        >>> len(report.graphs), len(report.models)
        (3, 2)
        >>> report.predictions.column_names
        ['graph', 'config', 'fold', 'score', 'runtime', 'collection']
    """
    if not isinstance(options.by, str) or options.by not in ("program", "graph"):
        raise InputError(f"folds are by program or by graph, not by {options.by!r}")
    check_integer("folds", options.folds, 2)
    graphs = list_sources(graphs)
    groups = check_groups(graphs, options.groups, options.by)
    distributed = DistributedContext.join(options.device)
    training_options, start = resolve(checked(options))

    scores = _OutOfFoldScores(options.search_prior)
    models = []
    with show_progress(), silence(distributed.rank > 0):
        examples, candidates = read_examples(graphs, training_options, distributed, start)
        if not examples:
            raise InputError("there is no graph with anything to rank")
        start = _start_without_leaks(start, training_options.arch, examples)
        folds = split_into_folds(examples, options.by, groups, options.folds, training_options.seed)

        with claim_crossval_folder(len(folds), training_options, distributed) as folder:
            for fold, (held_out, training) in enumerate(folds):
                names = format_list([example.name for example in held_out])
                log.info("Holding out %s, training on %s", names, pluralize(len(training), "graph"))
                valid = _unrelated_to(held_out, candidates, options.by)
                model = _train_fold(fold, training, valid, start, training_options, distributed, folder)
                scores.add_fold(fold, model, held_out)
                if options.keep_models:
                    models.append(model)
            predictions = pa.concat_tables(scores.tables)
            distributed.barrier()
            if folder and distributed.rank == 0:
                write_table(predictions, folder / PREDICTIONS_FILE)

    unit = options.by if groups is None else "group"
    setup = f"Architecture {training_options.arch}, seed {options.seed}."
    notes = [f"Each graph was held out of training, in folds by {unit}. {setup}"]
    if scores.overlapping_names:
        notes.append(f"These share a program with their training set: {format_list(scores.overlapping_names)}.")
    results = sorted(scores.results, key=lambda result: (result.collection, result.name))
    return CrossValidation(results, options.search_prior, notes, predictions=predictions, models=models)


def _start_without_leaks(start: Start, arch: str, examples: list[Example]) -> Start:
    """Refuse an initial model that was trained or selected on any of the graphs, and drop its measurements."""
    if not start:
        return None
    origins = [ensemble.provenance for ensemble in start.ensembles.values() if ensemble.arch == arch]
    fingerprints = frozenset().union(*(origin.trained_on | origin.selected_on for origin in origins))
    leaked_names = [example.name for example in examples if example.summary.fingerprint in fingerprints]
    if leaked_names:
        raise InputError(
            f"the model to start from has trained on {format_list(leaked_names)}, or was selected there, "
            "so no fold would be unseen"
        )
    return CostModel(start.ensembles, log=start.metrics)


def _unrelated_to(held_out: list[Example], candidates: list[Example], by: str) -> list[Example]:
    """Return the validation graphs that reveal nothing of the held-out ones."""
    fingerprints = {example.summary.fingerprint for example in held_out}
    programs = {example.program_name for example in held_out} if by == "program" else set()
    return [
        example
        for example in candidates
        if example.summary.fingerprint not in fingerprints and example.program_name not in programs
    ]


def _train_fold(
    fold: int,
    training: list[Example],
    valid: list[Example],
    start: Start,
    options: Options,
    distributed: DistributedContext,
    folder: Path | None,
) -> CostModel:
    fold_options = replace(options, callbacks=with_keys(options.callbacks, fold=fold))
    with claim_folder(folder and fold_folder(folder, fold), options, distributed) as destination:
        return run_training(training, valid, start, fold_options, distributed, destination)


@dataclass
class _OutOfFoldScores:
    """The evaluation of the held-out graphs, collected one fold at a time.

    Attributes:
        search_prior: Whether to score with the search prior.
        results: Each graph's metrics.
        tables: Each graph's rows of the predictions.
        overlapping_names: The graphs that share a program with their fold's training set.
    """

    search_prior: bool
    results: list[GraphMetrics] = field(default_factory=list)
    tables: list[pa.Table] = field(default_factory=list)
    overlapping_names: list[str] = field(default_factory=list)

    def add_fold(self, fold: int, model: CostModel, held_out: list[Example]) -> None:
        """Evaluate a fold's model on the graphs that it held out."""
        for example in held_out:
            graph = read_npz(example.source) if isinstance(example.source, Path) else example.source
            result, scores = GraphMetrics.of_model(model, graph, self.search_prior)
            self.results.append(result)
            self.tables.append(_prediction_rows(graph, scores, fold))
            if model.overlap(graph):
                self.overlapping_names.append(graph.name)


def _prediction_rows(graph: Graph, scores: np.ndarray, fold: int) -> pa.Table:
    num_configs = graph.num_configs
    columns = [
        pa.repeat(graph.name, num_configs),
        np.arange(num_configs),
        np.full(num_configs, fold),
        scores,
        graph.runtimes.astype(np.float64),
        pa.repeat(graph.collection or graph.kind, num_configs),
    ]
    return pa.table(columns, PREDICTION_COLUMNS)
