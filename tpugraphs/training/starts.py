"""The architecture that a training has, and the weights that it starts from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import PathLike
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.loading import SHIPPED, load_model, shipped
from tpugraphs.model.runs import rebuild_as
from tpugraphs.nn.custom.checks import check_shared_gnn
from tpugraphs.nn.custom.user_class import NUM_USER_COLUMNS
from tpugraphs.nn.features.examples import Example, FeatureSet
from tpugraphs.nn.network import Network
from tpugraphs.nn.output_check import check_outputs_unchanged
from tpugraphs.training.losses import check_loss
from tpugraphs.training.options import Options

# The model to fine-tune, or None to train from scratch.
Start = CostModel | None


def resolve(options: Options) -> tuple[Options, Start]:
    """Find the architecture, load the model to fine-tune, and check the settings, the loss and a user's layer.

    Args:
        options: As the user gave them.

    Returns:
        The options with `arch` as a name, and the start.
    """
    name, start = _name_and_start(options.arch, options.init)
    for kind in KINDS:
        registry.settings_for(name, kind, options.settings or {})
    check_loss(options.loss)
    options = replace(options, arch=name)
    architecture = registry.architecture(name)
    if architecture.user_class and architecture.user_class.is_shared:
        settings = _new_settings("layout", start, options, [])
        check_shared_gnn(architecture.user_class, architecture.build(settings), architecture.build(settings))
    return options, start


def with_class_defaults(options: Options) -> Options:
    """Fill in the option that a user's class may state as an attribute.

    Args:
        options: They have the architecture as a name.

    Returns:
        A copy with the class's `configs_a_step`, unless the user gave another.
    """
    return replace(options, configs_a_step=options.configs_a_step or registry.architecture(options.arch).configs_a_step)


def features_for(options: Options, start: Start) -> FeatureSet:
    """Return what a training reads.

    Args:
        options: They have the architecture as a name.
        start: The model to fine-tune, if any.

    Returns:
        The architecture's features, with the columns of a user's class as it will be built.
    """
    architecture = registry.architecture(options.arch)
    user_class = architecture.user_class
    if not (user_class and user_class.has_columns):
        return architecture.features
    trained_counts = {}
    for kind, ensemble in _ensembles_to_continue(start, options).items():
        networks = cast(list[Network], ensemble.scorers)
        arguments = [user_class.arguments(network.settings) for network in networks]
        if any(each != arguments[0] for each in arguments):
            raise InputError(
                f"the model to start from has {options.arch} with several settings, and so perhaps with several kinds "
                "of node_features; fine-tune each of its members, and join them"
            )
        trained_counts[kind] = networks[-1].num_user_columns
    columns = user_class.columns(_chosen_settings("layout", start, options), trained_counts)
    return replace(architecture.features, user_columns=columns)


def starting_points(start: Start, options: Options, examples: Sequence[Example]) -> dict[Kind, Ensemble]:
    """Return the weights that each kind's training starts from.

    Args:
        start: The model to fine-tune, if any.
        options: They have the architecture as a name.
        examples: The training graphs of both kinds, on which the default settings depend.

    Returns:
        For each kind, the start's scorers if they have the architecture, and else an untrained one.
    """
    starts = {}
    for kind in KINDS:
        of_kind = [example for example in examples if example.summary.kind == kind]
        ensemble = _ensembles_to_continue(start, options).get(kind)
        if ensemble is None:
            settings = _new_settings(kind, start, options, of_kind)
            starts[kind] = untrained_ensemble(kind, options.arch, options.seed, **settings)
        elif of_kind:
            chosen = registry.settings_for(options.arch, kind, options.settings or {})
            starts[kind] = _to_fine_tune(kind, ensemble, chosen)
        else:
            starts[kind] = ensemble
    return starts


def untrained_ensemble(kind: Kind, arch: str, seed: int = 0, /, **settings: Any) -> Ensemble:
    """Build one untrained scorer.

    Args:
        kind: The kind of graph that it scores.
        arch: Its architecture's name.
        seed: The seed of its weights.
        **settings: The arguments of its constructor.

    Returns:
        An ensemble of that scorer.
    """
    return Ensemble((registry.architecture(arch, kind).build(settings, int(seed)),))


def weights_to_keep(kind: Kind, start: Start) -> Ensemble:
    """Return the weights for a kind of which there is no graph to train on.

    Args:
        kind: That kind.
        start: The model to fine-tune, if any.

    Returns:
        The start's if they were ever trained, and else the shipped ones.
    """
    return (start if start and start.ensembles[kind].is_trained else shipped()).ensembles[kind]


def _name_and_start(arch: str | type | None, init: CostModel | PathLike | None) -> tuple[str, Start]:
    """Load `init`. With `arch` unset, the architecture is that of `init`, and else the default."""
    name = None if arch is None else registry.name_of(arch)
    word = init if isinstance(init, str) else None
    if init is None or word == "scratch":
        return name or registry.DEFAULT, None
    if word == SHIPPED:
        init = shipped(name or registry.DEFAULT)
    model = init if isinstance(init, CostModel) else load_model(init)
    if model.ensembles["layout"].by_collection:
        raise InputError(
            "the model to start from has weights for each collection; start from one run in the `models` of its "
            "competition, such as models/layout-xla-default"
        )
    # A kind that the model was not trained for has shipped weights, which may be of another architecture.
    archs = [ensemble.arch for ensemble in sorted(model.ensembles.values(), key=lambda ensemble: ensemble.shipped)]
    name = name or archs[0]
    if name not in archs:
        raise InputError(f"the model to start from is {archs[0]}, not {name}; leave the architecture unset")
    if name not in (*registry.names(), registry.RETIRED) or not registry.is_network(name):
        raise InputError(f"a model of the architecture {name} cannot be fine-tuned")
    ensembles = {kind: _as_registered(kind, ensemble) for kind, ensemble in model.ensembles.items()}
    return name, CostModel(ensembles, model.measurement_store, model.metrics)


def _as_registered(kind: Kind, ensemble: Ensemble) -> Ensemble:
    """Rebuild as if it were saved and loaded: a notebook may since have defined its class anew, or what that calls."""
    if ensemble.arch not in registry.names():
        return ensemble
    for scorer in ensemble.scorers:
        check_outputs_unchanged(scorer, scorer.recorded_outputs)
    registered = registry.architecture(ensemble.arch, kind)
    return ensemble.with_scorers(rebuild_as(scorer, registered) for scorer in ensemble.scorers)


def _ensembles_to_continue(start: Start, options: Options) -> dict[Kind, Ensemble]:
    """Return those of the start's ensembles that have the training's architecture."""
    if not start:
        return {}
    return {kind: ensemble for kind, ensemble in start.ensembles.items() if ensemble.arch == options.arch}


def _chosen_settings(kind: Kind, start: Start, options: Options) -> dict[str, Any]:
    """Return the user's settings. A user's class serves both kinds, so a kind that the start lacks gets the other's."""
    scorers = [ensemble.scorers[0] for ensemble in _ensembles_to_continue(start, options).values()]
    inherited = next((dict(scorer.settings) for scorer in scorers if scorer.user_class), {})
    inherited.pop(NUM_USER_COLUMNS, None)
    return registry.settings_for(options.arch, kind, inherited | dict(options.settings or {}))


def _new_settings(kind: Kind, start: Start, options: Options, examples: list[Example]) -> dict[str, Any]:
    """Merge the settings: the user's override their class's defaults, and those override what suits the data."""
    architecture = registry.architecture(options.arch, kind)
    settings = _chosen_settings(kind, start, options)
    if architecture.user_class and architecture.user_class.is_shared:  # An unshared network adds its own.
        defaults = architecture.user_class.default_settings(settings)
        settings = registry.settings_for(options.arch, kind, defaults) | settings
    if architecture.has_user_columns and examples:
        settings[NUM_USER_COLUMNS] = examples[0].user_columns.shape[1]
    return architecture.scorer_class.default_settings([example.summary for example in examples]) | settings


def _to_fine_tune(kind: Kind, start: Ensemble, chosen: dict[str, Any]) -> Ensemble:
    """Refuse settings that differ from the start's. Only the gate's radius may change."""
    networks = [_with_new_radius(cast(Network, scorer), chosen) for scorer in start.scorers]
    for network in networks:
        for name, value in chosen.items():
            if network.settings.get(name) != value:
                raise InputError(
                    f"the {kind} weights to start from have {name} {network.settings.get(name)}, not {value}; "
                    "fine-tuning keeps their settings"
                )
    return start.with_scorers(iter(networks))


def _with_new_radius(network: Network, chosen: dict[str, Any]) -> Network:
    """Drop a radius that was fixed for the start: it would reach the graphs that fine-tuning forgets."""
    if not network.gate:
        return network
    others = {name: value for name, value in network.settings.items() if name != "radius"}
    class_defaults = network.user_class.default_settings(others) if network.user_class else {}
    radius = (class_defaults | chosen).get("radius")
    network = network.clone()
    assert network.gate
    network.settings["radius"] = radius
    network.gate.fix_radius(radius)
    return network
