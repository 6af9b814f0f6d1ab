"""Cross-validation: each graph is judged by weights that never saw it, in training or in selection."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tpugraphs.display import counted, some_names
from tpugraphs.errors import InputError
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.features.examples import FEATURES, Example
from tpugraphs.graph.graphs import KINDS, Graph
from tpugraphs.io.npz import read_npz
from tpugraphs.models.cost_model import CostModel
from tpugraphs.models.processes import Processes
from tpugraphs.models.runs import Run
from tpugraphs.progress import log
from tpugraphs.training.data import Graphs, examples_of, rankable, sources
from tpugraphs.training.fitting import Options, fit
from tpugraphs.training.train import Init, starting_points


def crossval(
    graphs: Graphs,
    *,
    by: str = "program",
    folds: int = 5,
    search_prior: bool = False,
    arch: str = "tables",
    seed: int = 0,
    steps: int | None = None,
    loss: str = "pairwise",
    init: Init = None,
    device: str = "auto",
) -> Report:
    """Train on all folds but one and judge that one, in turn. The other arguments are those of `train`.

    By "program", the graphs of one program share a fold. By "graph", one graph is left out at a time.
    """
    if by not in ("program", "graph"):
        raise InputError(f"folds are by program or by graph, not by {by!r}")
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    options, processes = Options(arch, seed, steps, loss), Processes.join(device)
    listed = sorted(sources(graphs), key=lambda it: isinstance(it, Graph))
    examples = examples_of(listed, arch if arch in FEATURES else "tables")
    source_of = {id(example): source for example, source in zip(examples, listed, strict=True)}
    examples = rankable(examples)
    if not examples:
        raise InputError("there is no graph with anything to rank")
    starts = starting_points(init, options)
    if seen := [it.name for it in examples if it.summary.fingerprint in starts[it.summary.kind].provenance.trained_on]:
        if init is not None:
            raise InputError(f"the model to start from has trained on {some_names(seen)}, so no fold would be unseen")
        log.warning("The pre-trained weights have seen %s: starting from scratch", some_names(seen))
        starts = starting_points("scratch", options)

    results, shared = [], []
    for kind in KINDS:
        mine = [it for it in examples if it.summary.kind == kind]
        for held, rest in _folds(mine, by, folds, seed):
            log.info(
                "Leaving out %s, training on %s",
                some_names([it.name for it in held]),
                counted(len(rest), "graph"),
            )
            ranker = fit(starts[kind], rest, [], options, processes) if arch in FEATURES else starts[kind]
            model = CostModel(Run({kind: ranker}))
            for source in (source_of[id(it)] for it in held):
                graph = read_npz(source) if isinstance(source, Path) else source
                results.append(Result.of(graph, model.predict(graph, search_prior)))
                if model.overlap(graph):
                    shared.append(graph.name)
    notes = [f"Each graph was left out of training, in folds by {by}. Architecture {arch}, seed {seed}."]
    if shared:
        notes.append(f"These share a program with their training set: {some_names(shared)}.")
    return Report(sorted(results, key=lambda it: (it.collection, it.name)), search_prior, notes)


def _folds(examples: list[Example], by: str, folds: int, seed: int) -> Iterator[tuple[list[Example], list[Example]]]:
    """The graphs left out and those trained on. Equal programs stay together, under whatever names."""
    if not examples:
        return
    names: dict[str, str] = {}
    keys = [
        names.setdefault(it.summary.fingerprint, it.program_name if by == "program" else it.summary.fingerprint)
        for it in examples
    ]
    groups = sorted(set(keys))
    if len(groups) < 2:
        hint = "; --by graph leaves out one graph at a time" if by == "program" and len(names) > 1 else ""
        raise InputError(
            f"the {examples[0].summary.kind} graphs are all one {by}, so there is nothing to train on{hint}"
        )
    if by == "program":
        np.random.default_rng(seed).shuffle(groups)
    count = len(groups) if by == "graph" else min(folds, len(groups))
    for fold in (set(groups[number::count]) for number in range(count)):
        held = [it for it, key in zip(examples, keys, strict=True) if key in fold]
        prints = {it.summary.fingerprint for it in held}
        yield held, [it for it in examples if it.summary.fingerprint not in prints]
