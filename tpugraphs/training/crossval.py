"""Cross-validation: each graph is judged by weights that never saw it, in training or in selection."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.cluster.hierarchy import DisjointSet

from tpugraphs._base.display import counted, some_names
from tpugraphs._base.errors import InputError, whole_number, wrong_kind
from tpugraphs._base.progress import log, silence
from tpugraphs.data.export import write_table
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.graphs import KINDS, Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.features.sources import Graphs, sources
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.fold_folders import (
    PREDICTION_COLUMNS,
    PREDICTIONS,
    claimed_for_folds,
    fold_folder,
)
from tpugraphs.training.options import Callback, Options, as_keywords, checked
from tpugraphs.training.running import claimed, run_training
from tpugraphs.training.starts import Start, resolve

# The user's groups of each file or graph, which may be listed more than once.
Groups = Mapping[Hashable, list[str]]


@dataclass(frozen=True, repr=False, kw_only=True)
class CrossValidation(Report):
    """A report with the out-of-fold scores behind it, and if they were kept, each fold's model."""

    predictions: pa.Table  # graph, config, fold, score, runtime, collection
    models: list[CostModel] = field(default_factory=list)


@dataclass(kw_only=True, eq=False, repr=False)
class FoldOptions(Options):
    by: str = "program"
    folds: int = 5
    groups: Iterable[Hashable] | None = None
    search_prior: bool = False
    keep_models: bool = False


@as_keywords(FoldOptions)
def crossval(graphs: Graphs, given: FoldOptions) -> CrossValidation:
    """Train on all folds but one and judge that one, in turn. The other arguments are those of `train`.

    By "program", the graphs of one program share a fold. By "graph", one graph is left out at a time.
    With `groups`, one for each graph, the graphs of one group share a fold, in place of those of one program.
    `keep_models` keeps each fold's model in the result, and `out` saves it as the run `out/fold-N`, beside
    `predictions.parquet`.
    """
    if not isinstance(by := given.by, str) or by not in ("program", "graph"):
        raise InputError(f"folds are by program or by graph, not by {by!r}")
    whole_number("folds", given.folds, 2)
    graphs = sources(graphs)
    group_of, distributed = _given_groups(graphs, given.groups, by), DistributedContext.join(given.device)
    options, start = resolve(checked(given))
    results, tables, models, shared = [], [], [], []
    with silence(distributed.rank > 0):
        examples, candidates = read_examples(graphs, options, distributed, start)
        if not examples:
            raise InputError("there is no graph with anything to rank")
        start = _unseeing(start, options.arch, examples)
        parts = list(_folds(examples, by, group_of, given.folds, options.seed))
        with claimed_for_folds(len(parts), options, distributed) as folder:
            for fold, (held, rest) in enumerate(parts):
                names = some_names([example.name for example in held])
                log.info("Leaving out %s, training on %s", names, counted(len(rest), "graph"))
                told = replace(options, callbacks=[_with_fold(callback, fold) for callback in options.callbacks])
                with claimed(folder and fold_folder(folder, fold), options, distributed) as destination:
                    valid = _apart(candidates, held, by)
                    model = run_training(rest, valid, start, told, distributed, destination, logging.DEBUG)
                models += [model] * bool(given.keep_models)
                for example in held:
                    graph = read_npz(example.source) if isinstance(example.source, Path) else example.source
                    result, scores = Result.of_model(model, graph, given.search_prior)
                    results.append(result)
                    tables.append(_predictions(graph, scores, fold))
                    shared += [graph.name] * bool(model.overlap(graph))
            predictions = pa.concat_tables(tables)
            distributed.wait()
            if folder and distributed.rank == 0:
                write_table(predictions, folder / PREDICTIONS)
    unit, arch = by if group_of is None else "group", options.arch
    notes = [f"Each graph was left out of training, in folds by {unit}. Architecture {arch}, seed {given.seed}."]
    if shared:
        notes.append(f"These share a program with their training set: {some_names(shared)}.")
    results.sort(key=lambda result: (result.collection, result.name))
    return CrossValidation(results, given.search_prior, notes, predictions=predictions, models=models)


def _unseeing(start: Start, arch: str, examples: list[Example]) -> Start:
    """A start that was neither trained nor selected on any of the graphs, and that has no measurements."""
    if not start:
        return None
    origins = [ensemble.provenance for ensemble in start.ensembles.values() if ensemble.arch == arch]
    known = frozenset().union(*(origin.trained_on | origin.selected_on for origin in origins))
    if seen := [example.name for example in examples if example.summary.fingerprint in known]:
        raise InputError(
            f"the model to start from has trained on {some_names(seen)}, or was selected there, "
            "so no fold would be unseen"
        )
    return CostModel(start.ensembles, log=start.metrics)


def _with_fold(callback: Callback, fold: int) -> Callback:
    return lambda event: callback({"fold": fold} | event)


def _apart(candidates: list[Example], held: list[Example], by: str) -> list[Example]:
    """The validation graphs that tell nothing of those left out."""
    fingerprints = {example.summary.fingerprint for example in held}
    programs = {example.program_name for example in held if by == "program"}
    return [
        example
        for example in candidates
        if example.summary.fingerprint not in fingerprints and example.program_name not in programs
    ]


def _predictions(graph: Graph, scores: np.ndarray, fold: int) -> pa.Table:
    count = graph.num_configs
    columns = [
        pa.repeat(graph.name, count),
        np.arange(count),
        np.full(count, fold),
        scores,
        graph.runtimes.astype(np.float64),
        pa.repeat(graph.collection or graph.kind, count),
    ]
    return pa.table(columns, PREDICTION_COLUMNS)


def _given_groups(graphs: list[Graph | Path], groups: Iterable[Hashable] | None, by: str) -> Groups | None:
    if groups is None:
        return None
    # Arrow has the first of these, and NumPy, torch and pandas the second.
    listed = getattr(groups, "to_pylist", getattr(groups, "tolist", lambda: groups))()
    if isinstance(listed, str | Mapping | set | frozenset) or not isinstance(listed, Iterable):
        raise wrong_kind("groups as a list, with a name or a number for each graph", groups)
    if by != "program":
        raise InputError(f"folds are by `groups` or by {by}, not by both")
    labels = [label.item() if isinstance(label, np.generic) else label for label in listed]
    if len(labels) != len(graphs):
        raise InputError(
            f"there are {counted(len(labels), 'group')} for {counted(len(graphs), 'graph')}: give one for each"
        )
    for label in labels:
        if not isinstance(label, str | int | float) or label != label:
            raise InputError(f"each graph's group must be a name or a number, not {label!r:.60}")
    # A number and its text are two groups, but 1 and 1.0 are one.
    names: dict[Hashable, str] = {}
    by_source: dict[Hashable, list[str]] = defaultdict(list)
    for source, label in zip(graphs, labels, strict=True):
        by_source[_key(source)].append(names.setdefault(label, repr(label)))
    return by_source


def _key(source: Graph | Path) -> Hashable:
    return source if isinstance(source, Path) else id(source)


def _folds(
    examples: list[Example], by: str, groups: Groups | None, folds: int, seed: int
) -> Iterator[tuple[list[Example], list[Example]]]:
    """The graphs left out and those trained on, for layout and then for tile."""
    for kind in KINDS:
        if not (mine := [example for example in examples if example.summary.kind == kind]):
            continue
        units = _units(mine, by, groups)
        if len(names := sorted(set(units))) < 2:
            several = by == "program" and groups is None and len({each.summary.fingerprint for each in mine}) > 1
            raise InputError(
                f"the {kind} graphs are all one {by if groups is None else 'group'}, so there is nothing to train on"
                + "; equal graphs join their groups" * (groups is not None)
                + "; --by graph leaves out one graph at a time" * several
            )
        if by == "program":
            np.random.default_rng(seed).shuffle(names)
        count = len(names) if by == "graph" else min(folds, len(names))
        fold_of = {name: place % count for place, name in enumerate(names)}
        for fold in range(count):
            is_held = [fold_of[unit] == fold for unit in units]
            yield list(compress(mine, is_held)), list(compress(mine, (not held for held in is_held)))


def _units(examples: list[Example], by: str, groups: Groups | None) -> list[str]:
    """For each example, the name of what it must share a fold with. Equal graphs do, under whatever names."""
    together = DisjointSet()
    own = [each.summary.fingerprint for each in examples]
    for example, fingerprint in zip(examples, own, strict=True):
        ties = groups[_key(example.source)] if groups is not None else [example.program_name] * (by == "program")
        together.add(fingerprint)
        for tie in ties:
            together.add(f" {tie}")
            together.merge(fingerprint, f" {tie}")
    # A name sorts before any fingerprint, by its space.
    least = {together[min(subset)]: min(subset) for subset in together.subsets()}
    return [least[together[fingerprint]] for fingerprint in own]
