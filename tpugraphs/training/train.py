"""Training, as users call it."""

from collections.abc import Iterable, Mapping
from typing import Any

from tpugraphs.errors import InputError, check_flags
from tpugraphs.features.examples import NO_FEATURES
from tpugraphs.features.sources import Graphs, sources
from tpugraphs.io.atomic import PathLike, as_path
from tpugraphs.model.cost_model import CostModel
from tpugraphs.progress import silence
from tpugraphs.training.data import read_examples
from tpugraphs.training.losses import Loss
from tpugraphs.training.options import Callback, Options, checked_callbacks
from tpugraphs.training.processes import Processes
from tpugraphs.training.running import claimed, run_training
from tpugraphs.training.starts import Arch, Init, resolve


def train(
    graphs: Graphs,
    *,
    valid: Graphs = (),
    arch: Arch = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    steps: int | None = None,
    loss: Loss = "pairwise",
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    configs_a_step: int | None = None,
    patience: int | None = None,
    callbacks: Iterable[Callback] = (),
    init: Init = None,
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    skip_bad: bool = False,
    keep_damaged: bool = False,
) -> CostModel:
    """Train layout and tile weights on the labelled `graphs`. A kind with no usable graph keeps the shipped ones.

    `arch` is a name or a PyG module's class, and `settings` are its arguments. Unset, it is that of `init`, which is
    a model or a run's folder to fine-tune, or "shipped", or "scratch". `loss` is a name, or a
    function of one graph's scores and log runtimes.

    `valid` selects the weights, where it has useful graphs, and `patience` is how many validations in a row may
    bring no gain. Each callback gets each line of the metrics, as a dict. With `out`, the run is saved there, with
    checkpoints from which `resume` continues it.
    """
    check_flags(resume=resume, overwrite=overwrite, skip_bad=skip_bad, keep_damaged=keep_damaged)
    callbacks, processes = checked_callbacks(callbacks), Processes.join(device)
    graphs, folder = sources(graphs), None if out is None else as_path(out)
    with silence(processes.rank > 0), claimed(folder, resume, overwrite, processes) as destination:
        began = destination.began or {}
        name, start = resolve(began.get("arch") if arch is None else arch, init)
        options = Options(
            name, seed, steps, loss, learning_rate, configs_a_step, weight_decay, patience,
            {} if settings is None else settings, bool(keep_damaged or began.get("keep_damaged")),
        )  # fmt: skip
        if options.features is NO_FEATURES:
            return run_training([], [], start, options, processes, destination, callbacks)
        examples, candidates = read_examples(graphs, valid, options, processes, skip_bad)
        if not examples:
            raise InputError("there is no graph to train on: one needs labels, and two configs whose runtimes differ")
        return run_training(examples, candidates, start, options, processes, destination, callbacks)
