"""The architecture that a training has, and the weights that it starts from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import PathLike
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.loading import SHIPPED, load_model, shipped
from tpugraphs.model.runs import rebuild_as_class
from tpugraphs.nn.design_check import check_design
from tpugraphs.nn.features.examples import Example, FeatureSet
from tpugraphs.nn.output_check import check_outputs_unchanged
from tpugraphs.nn.scorer import build
from tpugraphs.nn.trusting import Trusting
from tpugraphs.nn.wrapping import COLUMNS, Wrapping
from tpugraphs.training.losses import check_loss
from tpugraphs.training.options import Options

Start = CostModel | None  # the model to fine-tune, if there is one


def resolve(options: Options) -> tuple[Options, Start]:
    """The options with the name of their architecture, whose settings and loss are checked, and the start."""
    name, start = _name_and_start(options.arch, options.init)
    for kind in KINDS:
        registry.settings_for(name, kind, options.settings or {})
    check_loss(options.loss)
    options = replace(options, arch=name)
    if name != registry.DEFAULT and issubclass(scorer := registry.scorer_class(name), Trusting):
        check_design(scorer, _new_settings("layout", start, options, []))
    return options, start


def features_for(options: Options, start: Start) -> FeatureSet:
    """What the training reads, with the columns of a user's class as it will be built."""
    scorer = registry.scorer_class(options.arch)
    if not (issubclass(scorer, Wrapping) and scorer.has_columns()):
        return scorer.features
    settings = _given("layout", start, options)
    begun = [it for each in _alike(start, options).values() for it in each.scorers if isinstance(it, Wrapping)]
    by_kind = {it.kind: it.own_settings(it.settings) for it in begun}
    if any(it.own_settings(it.settings) != by_kind[it.kind] for it in begun):
        raise InputError(
            f"the model to start from has {options.arch} with several settings, and so perhaps with several kinds of "
            "node_features; fine-tune each of its members, and join them"
        )
    return replace(scorer.features, user_columns=scorer.columns_for(settings, begun))


def _name_and_start(arch: str | type | None, init: CostModel | PathLike | None) -> tuple[str, Start]:
    """With `arch` unset, it is that of `init`, and else the default."""
    name = None if arch is None else registry.name_of(arch)
    word = init if isinstance(init, str) else None
    if init is None or word == "scratch":
        return name or registry.DEFAULT, None
    if word == SHIPPED:
        init = shipped(name or registry.DEFAULT)
    model = init if isinstance(init, CostModel) else load_model(init)
    # A kind that the model was not trained for has shipped weights, which may be of another architecture.
    archs = [ensemble.arch for ensemble in sorted(model.ensembles.values(), key=lambda ensemble: ensemble.shipped)]
    name = name or archs[0]
    if name not in archs:
        raise InputError(f"the model to start from is {archs[0]}, not {name}; leave the architecture unset")
    if name not in (*registry.names(), registry.RETIRED) or not registry.is_network(name):
        raise InputError(f"a model of the architecture {name} cannot be fine-tuned")
    ensembles = {kind: _as_registered(kind, each) for kind, each in model.ensembles.items()}
    return name, CostModel(ensembles, model.measurement_store, model.metrics)


def _as_registered(kind: Kind, ensemble: Ensemble) -> Ensemble:
    """As if it were saved and loaded: a notebook may since have defined its class anew, or what that calls."""
    if ensemble.arch not in registry.names():
        return ensemble
    for scorer in ensemble.scorers:
        check_outputs_unchanged(scorer, scorer.recorded_outputs)
    registered = registry.scorer_class(ensemble.arch, kind)
    return ensemble.with_scorers(rebuild_as_class(scorer, registered) for scorer in ensemble.scorers)


def starting_points(start: Start, options: Options, examples: Sequence[Example]) -> dict[Kind, Ensemble]:
    return {
        kind: _starting_point(kind, start, options, [each for each in examples if each.summary.kind == kind])
        for kind in KINDS
    }


def _starting_point(kind: Kind, start: Start, options: Options, examples: list[Example]) -> Ensemble:
    if begun := _alike(start, options).get(kind):
        chosen = registry.settings_for(options.arch, kind, options.settings or {})
        return _to_fine_tune(kind, begun, chosen) if examples else begun
    return fresh(kind, options.arch, options.seed, **_new_settings(kind, start, options, examples))


def _alike(start: Start, options: Options) -> dict[Kind, Ensemble]:
    return {kind: each for kind, each in start.ensembles.items() if each.arch == options.arch} if start else {}


def _given(kind: Kind, start: Start, options: Options) -> dict[str, Any]:
    """A user's class serves both kinds, so a kind that the start lacks is built with the other's settings."""
    begun = next((each.scorers[0].settings for each in _alike(start, options).values() if each.scorers[0].wraps), {})
    inherited = {name: value for name, value in begun.items() if name != COLUMNS}
    return registry.settings_for(options.arch, kind, inherited | dict(options.settings or {}))


def _new_settings(kind: Kind, start: Start, options: Options, examples: list[Example]) -> dict[str, Any]:
    """What is given goes over the defaults of a user's class, and those over what follows from the data."""
    scorer, settings = registry.scorer_class(options.arch, kind), _given(kind, start, options)
    if issubclass(scorer, Trusting):
        settings = registry.settings_for(options.arch, kind, scorer.stated_settings(settings)) | settings
    if scorer.has_columns() and examples:
        settings[COLUMNS] = examples[0].user_columns.shape[1]
    return scorer.default_settings([example.summary for example in examples]) | settings


def _to_fine_tune(kind: Kind, start: Ensemble, chosen: dict[str, Any]) -> Ensemble:
    """The radius is the one setting that fine-tuning does not keep: the start's would reach the graphs it forgets."""
    scorers = [
        scorer.with_radius(chosen.get("radius", scorer.default_radius)) if isinstance(scorer, Trusting) else scorer
        for scorer in start.scorers
    ]
    for scorer in scorers:
        for name, value in chosen.items():
            if (own := scorer.settings.get(name)) != value:
                raise InputError(
                    f"the {kind} weights to start from have {name} {own}, not {value}; fine-tuning keeps their settings"
                )
    return start.with_scorers(iter(scorers))


def fresh(kind: Kind, arch: str, seed: int = 0, /, **settings: Any) -> Ensemble:
    return Ensemble((build(registry.scorer_class(arch, kind), settings, int(seed)),))


def kept(kind: Kind, start: Start) -> Ensemble:
    """The weights for a kind of which there is no graph to train on."""
    return (start if start and start.ensembles[kind].provenance.trained_on else shipped()).ensembles[kind]
