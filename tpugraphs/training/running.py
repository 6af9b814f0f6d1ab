"""A whole run, from examples to layout and tile weights, and the folder that they go to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import Kind
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.registry import scorer_class
from tpugraphs.model.run_folder import (
    MANIFEST,
    check_free,
    holds_no_weights,
    is_unfinished,
    locked,
    remove_checkpoints,
    remove_training_state,
)
from tpugraphs.model.runs import RunFiles, read_run
from tpugraphs.nn.features.examples import NO_FEATURES, Example
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.fitting import MetricsLogger, fit
from tpugraphs.training.options import Options, Record
from tpugraphs.training.plans import Plan, begin, check_same, plan_of, read_plan
from tpugraphs.training.starts import Start, kept, starting_points


@dataclass(frozen=True)
class Destination:
    """A run's folder, if it has one, and the plan of the run there that is to be resumed, if any is."""

    folder: Path | None = None
    began: Plan | None = None


@contextmanager
def claimed(folder: Path | None, options: Options, distributed: DistributedContext) -> Iterator[Destination]:
    """Hold the folder against other trainings, having checked that it may be written."""
    if folder is None:
        if options.resume:
            raise InputError("resume needs the folder of the run, in `out`")
        yield Destination()
        return
    with locked(folder) if distributed.rank == 0 else nullcontext():
        distributed.barrier()
        began = read_plan(folder) if options.resume else None
        if began is None:
            check_free(folder, options.overwrite)
            if options.resume:
                log.warning("There is no run to resume in %s, so a new one starts", folder)
        distributed.barrier()
        try:
            yield Destination(folder, began)
        except Exception:
            # A network that fails at its first step should not need `overwrite` once it is mended.
            if distributed.rank == 0 and holds_no_weights(folder):
                remove_training_state(folder)
            raise


def run_training(
    examples: list[Example],
    candidates: list[Example],
    start: Start,
    options: Options,
    distributed: DistributedContext,
    destination: Destination,
    notes: int = logging.WARNING,
    deadline: float | None = None,
) -> CostModel:
    """`notes` is the level at which to say what the data lack. The `deadline` is a time of `time.monotonic`."""
    folder, starts = destination.folder, starting_points(start, options, examples)
    if folder and destination.began is not None:
        check_same(folder, destination.began, plan_of(options, examples + candidates, starts))
        if (folder / MANIFEST).exists() and not is_unfinished(folder):
            log.warning("%s is already finished", folder)
            return CostModel(*read_run(folder))
    elif folder and distributed.rank == 0:
        begin(folder, plan_of(options, examples + candidates, starts))
    distributed.barrier()

    logger, ensembles = MetricsLogger(folder, options.callbacks, deadline), {}
    for kind, ensemble in starts.items():
        if scorer_class(options.arch).features is NO_FEATURES:
            ensembles[kind] = ensemble
        elif mine := [example for example in examples if example.summary.kind == kind]:
            valid = [example for example in candidates if example.summary.kind == kind]
            ensembles[kind] = fit(ensemble, mine, valid, options, distributed, logger, notes)
            if kind == "layout" and options.init is None and (destination.began or {}).get("may_be_pretrained"):
                ensembles[kind] = _having_seen_the_corpus(ensembles[kind])
        else:
            ensembles[kind] = kept(kind, start)
            origin = "shipped" if ensembles[kind].shipped else "initial"
            log.log(notes, "No usable %s graphs: keeping the %s %s weights", kind, origin, kind)
    model = _continuing(start, ensembles, logger.metrics)

    distributed.barrier()
    if folder and distributed.rank == 0:
        RunFiles.of(model.ensembles, model.measurement_store, model.metrics).write(folder)
        remove_checkpoints(folder)
    distributed.barrier()
    return model


def _having_seen_the_corpus(ensemble: Ensemble) -> Ensemble:
    from tpugraphs.model.legacy.formats import pretrained_provenance

    return replace(ensemble, provenance=Provenance.union([ensemble.provenance, Provenance(**pretrained_provenance())]))


def _continuing(start: Start, ensembles: dict[Kind, Ensemble], metrics: list[Record]) -> CostModel:
    """A fine-tuned model keeps the measurements of its start, and the log of any weights that it keeps."""
    if not start:
        return CostModel(ensembles, log=metrics)
    same = [kind for kind, ensemble in ensembles.items() if ensemble is start.ensembles[kind]]
    return CostModel(
        ensembles, start.measurement_store, [line for line in start.metrics if line.get("kind") in same] + metrics
    )
