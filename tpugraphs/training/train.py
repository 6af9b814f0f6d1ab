"""`tg.train`: from graphs to a model. It trains the layout weights and then the tile weights."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import as_path
from tpugraphs._base.progress import log, show_progress, silence
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.run_folder import MANIFEST, is_main_process, is_unfinished, remove_checkpoints
from tpugraphs.model.runs import RunFiles, read_run
from tpugraphs.nn.features.cache import Graphs, list_sources
from tpugraphs.nn.features.examples import NO_FEATURES, Example
from tpugraphs.nn.network import Network
from tpugraphs.nn.output_check import lost_in_saving, record_outputs
from tpugraphs.nn.recipes import Recipe
from tpugraphs.nn.scorer import Scorer
from tpugraphs.training.data import TrainingSplit, read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.gate_fitting import measure_error_scales
from tpugraphs.training.loop import Trainer
from tpugraphs.training.options import Options, Record, as_keywords, checked
from tpugraphs.training.resuming import (
    Destination,
    MetricsLogger,
    check_same_plan,
    claim_folder,
    make_plan,
    write_plan,
)
from tpugraphs.training.scale import has_reached_the_scale, with_fitted_scales
from tpugraphs.training.starts import Start, resolve, starting_points, weights_to_keep, with_class_defaults
from tpugraphs.training.summaries import summarize_fit, summarize_training
from tpugraphs.training.validation_budget import within_budget


@as_keywords(Options)
def train(graphs: Graphs, options: Options) -> CostModel:  # noqa: D417
    """Train a cost model on labelled graphs.

    Layout graphs and tile graphs each train weights of their own. A kind with no usable graph keeps the weights of
    `init`, or else the shipped ones. The loss and the validation metrics are logged as they come, unless you set the
    level of the logger "tpugraphs" to WARNING.

    Args:
        graphs: A split such as `Dataset().graphs(collection, "train")`, or a list of labelled graphs or of paths of npz
            files. The features of a file are cached on disk.

    Returns:
        The trained model. Its `metrics` are the training log.

    Raises:
        InputError: An option is not valid, a file cannot be read, no graph has anything to rank, or `out` holds a run
            that may be neither resumed nor overwritten.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graphs = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "train")
        >>> model = tg.train(graphs[:4], steps=3, settings={"width": 8})
        >>> [record["step"] for record in model.metrics]
        [1, 2, 3]
    """
    with show_progress():
        model = train_with(graphs, options)
        for outcome in outcomes(model) if is_main_process() else ():
            log.info(outcome)
    return model


def train_with(graphs: Graphs, options: Options) -> CostModel:
    """Do the work of `train`, and leave it to the caller whether progress and the outcome are shown.

    Args:
        graphs: As for `train`.
        options: As the user gave them.

    Returns:
        The trained model.
    """
    options = checked(options)
    distributed = DistributedContext.join(options.device)
    graphs = list_sources(graphs)
    folder = None if options.out is None else as_path(options.out)
    with silence(distributed.rank > 0), claim_folder(folder, options, distributed) as destination:
        resumed_plan = destination.resumed_plan or {}
        if options.arch is None:
            options.arch = resumed_plan.get("arch")
        options.keep_damaged |= bool(resumed_plan.get("keep_damaged"))
        options, start = resolve(options)
        if _learns_nothing(options):
            return run_training([], [], start, options, distributed, destination)
        examples, candidates = read_examples(graphs, options, distributed, start)
        if not examples:
            raise InputError("there is no graph to train on: one needs labels, and two configs whose runtimes differ")
        return run_training(examples, candidates, start, options, distributed, destination)


def run_training(
    examples: list[Example],
    candidates: list[Example],
    start: Start,
    options: Options,
    distributed: DistributedContext,
    destination: Destination,
) -> CostModel:
    """Train on examples that are already read, and save the run. `train`, `crossval` and `compete` all call this.

    Args:
        examples: The training graphs of both kinds.
        candidates: The validation graphs of both kinds.
        start: The model to fine-tune, if any.
        options: They have the architecture as a name.
        distributed: The device, and the processes that share the work.
        destination: The claimed folder. A run that is already finished there is only checked and loaded.

    Returns:
        The trained model.
    """
    folder = destination.folder
    starts = starting_points(start, options, examples)
    if folder and destination.resumed_plan is not None:
        check_same_plan(folder, destination.resumed_plan, make_plan(options, examples + candidates, starts))
        if (folder / MANIFEST).exists() and not is_unfinished(folder):
            log.warning("%s is already finished", folder)
            return CostModel(*read_run(folder))
    elif folder and distributed.rank == 0:
        write_plan(folder, make_plan(options, examples + candidates, starts))
    distributed.barrier()

    logger = MetricsLogger(folder, options.callbacks)
    ensembles = {}
    for kind, ensemble in starts.items():
        train_of_kind = [example for example in examples if example.summary.kind == kind]
        valid_of_kind = [example for example in candidates if example.summary.kind == kind]
        if _learns_nothing(options):
            ensembles[kind] = ensemble
        elif train_of_kind:
            trained = _train_ensemble(ensemble, train_of_kind, valid_of_kind, options, distributed, logger)
            was_pretrained = options.init is None and (destination.resumed_plan or {}).get("may_be_pretrained")
            ensembles[kind] = _with_pretraining_provenance(trained) if kind == "layout" and was_pretrained else trained
        else:
            ensembles[kind] = weights_to_keep(kind, start)
    model = _as_model(ensembles, logger.metrics, start)

    distributed.barrier()
    if folder and distributed.rank == 0:
        RunFiles.of(model.ensembles, model.measurement_store, model.metrics).write(folder)
        remove_checkpoints(folder)
    distributed.barrier()
    return model


def outcomes(model: CostModel, kinds: Iterable[Kind] = KINDS) -> list[str]:
    """Say which step each network kept, with its metrics beside the analytical model's.

    Args:
        model: A model that has just been trained.
        kinds: The kinds of graph to say it for. Shipped weights are passed over.

    Returns:
        A line for each network.
    """
    trained = [kind for kind in kinds if not model.ensembles[kind].shipped]
    summaries = [(kind, training) for kind in trained for training in model.ensembles[kind].trainings]
    return [f"{kind}: {training.outcome}" for kind, training in summaries if training.outcome]


def _learns_nothing(options: Options) -> bool:
    return registry.architecture(options.arch).features is NO_FEATURES


def _train_ensemble(
    start: Ensemble,
    examples: list[Example],
    candidates: list[Example],
    options: Options,
    distributed: DistributedContext,
    logger: MetricsLogger,
) -> Ensemble:
    """Train a copy of each scorer for one kind of graph. There is one, unless an ensemble is fine-tuned."""
    already_learned = start.provenance.trained_on
    scorers: list[Scorer] = []
    if registry.is_network(options.arch):
        options = with_class_defaults(options)
        originals = cast(list[Network], start.scorers)
        networks = [_trainable_copy(network, options) for network in originals]
        data = [example.summary for example in examples]
        recipes = [_override(network.recipe(data, not start.is_trained), options) for network in networks]
        split = TrainingSplit.of(examples, candidates, already_learned, options.hold_out, recipes[0].stable_phase)
        split = replace(split, valid=within_budget(split.valid, networks[0], split.train, recipes[0].steps, options))
        split.announce(options)
        analytical = split.valid.analytical_metrics(distributed) if split.valid.graphs else None
        for member, (network, recipe) in enumerate(zip(networks, recipes, strict=True)):
            trainer = Trainer(network, split, recipe, options, distributed, member)
            scorers.append(_run_trainer(trainer, originals[member], examples, logger, member))
            scorers[-1].training_summary = summarize_training(trainer, start, analytical)
    else:
        split = TrainingSplit.of(examples, [], already_learned, hold_out=0, stable_phase=False)
        split.announce(options)
        for scorer in start.scorers:
            scorers.append(scorer.clone())
            scorers[-1].fit(examples, options.seed)
            scorers[-1].training_summary = summarize_fit(scorer, examples, options)

    provenance = Provenance.of(split.all_trained, split.valid.selecting)
    trained = with_fitted_scales(start.with_scorers(iter(scorers)), examples)
    return replace(trained, provenance=Provenance.union([start.provenance, provenance]), shipped=False)


def _override(recipe: Recipe, options: Options) -> Recipe:
    """Put the user's options into an architecture's recipe. A number of steps that the user chose is not stretched."""
    chosen = {name: getattr(options, name) for name in ("steps", "learning_rate", "weight_decay")}
    recipe = replace(recipe, open_ended=recipe.open_ended and options.steps is None)
    return replace(recipe, **{name: value for name, value in chosen.items() if value is not None})


def _trainable_copy(network: Network, options: Options) -> Network:
    network = network.clone_for_training(options.configs_a_step)
    if complaint := lost_in_saving(network):
        raise InputError(complaint)
    return network


def _run_trainer(
    trainer: Trainer, start: Network, examples: list[Example], logger: MetricsLogger, member: int
) -> Network:
    """Run the loop, and then measure what a run stores beside the weights."""
    on_validation = functools.partial(logger.on_validation, start.kind, member)
    network = trainer.run(logger.checkpoint_file(start.kind, member), on_validation)
    logger.write(start.kind, member, trainer.records)
    measure_error_scales(network, examples)
    surely_keeps_scale = trainer.options.loss == "pairwise" and start.has_scale
    if network.calibrated and network.has_scale and not surely_keeps_scale:
        network.has_scale = has_reached_the_scale(network, start, examples)
    record_outputs(network)
    return network


def _with_pretraining_provenance(ensemble: Ensemble) -> Ensemble:
    """Add the corpus to what the weights have seen, for a run that began in release 1.1 from pretrained ones."""
    from tpugraphs.model.legacy.formats import pretrained_provenance

    return replace(ensemble, provenance=Provenance.union([ensemble.provenance, Provenance(**pretrained_provenance())]))


def _as_model(ensembles: dict[Kind, Ensemble], metrics: list[Record], start: Start) -> CostModel:
    """Make the model. A fine-tuned one keeps its start's measurements, and the log of any weights that it keeps."""
    if not start:
        return CostModel(ensembles, log=metrics)
    kept_kinds = [kind for kind, ensemble in ensembles.items() if ensemble is start.ensembles[kind]]
    kept_metrics = [record for record in start.metrics if record.get("kind") in kept_kinds]
    return CostModel(ensembles, start.measurement_store, kept_metrics + metrics)
