"""The architecture that a training has, and the weights that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tpugraphs.errors import InputError
from tpugraphs.features.examples import Example, Summary
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.io.atomic import PathLike
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import SHIPPED, load_model, shipped
from tpugraphs.model.ranker import Ranker
from tpugraphs.model.registering import name_of
from tpugraphs.model.runs import read_run
from tpugraphs.nn.scorer import Member
from tpugraphs.nn.trust import Trusting
from tpugraphs.progress import log
from tpugraphs.training.options import Options

SCRATCH = "scratch"

Arch = str | type | None
Init = CostModel | PathLike | None
# A model to fine-tune, `SCRATCH`, or None for the architecture's own start.
Start = CostModel | str | None


def resolve(arch: Arch, init: Init) -> tuple[str, Start]:
    """With `arch` unset, it is that of `init`, and else the default."""
    name = name_of(arch) if isinstance(arch, type) else None if arch is None else registry.named(arch).name
    word = init if isinstance(init, str) else None
    if init is None or word == SCRATCH:
        return name or registry.DEFAULT, word
    if word == SHIPPED:
        init = shipped(name or registry.DEFAULT)
    model = init if isinstance(init, CostModel) else load_model(init)
    if name and name != registry.DEFAULT and _is_default(model) and registry.named(name).weights(SHIPPED):
        # Programs that name an architecture and start from `load_model()` must outlive a change of the default.
        model = CostModel(replace(shipped(name).run, measurements=model.run.measurements))
    # A kind that the model was not trained for has shipped weights, which may be of another architecture.
    archs = [ranker.arch for ranker in sorted(model.run.rankers.values(), key=lambda ranker: ranker.shipped)]
    name = name or archs[0]
    if name not in archs:
        raise InputError(f"the model to start from is {archs[0]}, not {name}; leave the architecture unset")
    if name not in registry.architectures() or not registry.named(name).is_network:
        raise InputError(f"a model of the architecture {name} cannot be fine-tuned")
    return name, model


def _is_default(model: CostModel) -> bool:
    return all(ranker.shipped and ranker.arch == registry.DEFAULT for ranker in model.run.rankers.values())


def starting_points(start: Start, options: Options, examples: Sequence[Example]) -> dict[Kind, Ranker]:
    return {
        kind: _starting_point(kind, start, options, [each.summary for each in examples if each.summary.kind == kind])
        for kind in KINDS
    }


def _starting_point(kind: Kind, start: Start, options: Options, data: list[Summary]) -> Ranker:
    architecture = options.architecture
    chosen = architecture.settings_for(kind, options.settings)
    if isinstance(start, CostModel) and (given := start.run.rankers[kind]).arch == options.arch:
        if data and all(isinstance(member.scorer, Trusting) for member in given.members):
            given = _with_reach(given, chosen)
        if data and (differing := _differing(given, chosen)):
            raise InputError(f"the {kind} weights to start from have {differing}; fine-tuning keeps their settings")
        return given
    settings = architecture.scorer(kind).default_settings(data) | _inherited(start, options) | chosen
    if start is None and (folder := architecture.weights("pretrained")):
        pretrained = read_run(folder).rankers[kind]
        if pretrained.provenance.trained_on:
            if not (differing := _differing(pretrained, settings)):
                return pretrained
            if data:
                log.warning("The pre-trained %s weights have %s: starting from scratch", kind, differing)
    return fresh(kind, options.arch, options.seed, **settings)


def _with_reach(start: Ranker, chosen: Mapping[str, Any]) -> Ranker:
    """The radius is the one setting that fine-tuning can change."""
    if "radius" not in chosen:
        return start
    scorers = (cast(Trusting, member.scorer).with_radius(chosen["radius"]) for member in start.members)
    members = (replace(member, scorer=scorer) for member, scorer in zip(start.members, scorers, strict=True))
    return replace(start, members=tuple(members))


def _inherited(start: Start, options: Options) -> dict[str, Any]:
    """A user's class serves both kinds, so a kind that the start lacks is built with the other's settings."""
    if not (options.architecture.wraps and isinstance(start, CostModel)):
        return {}
    other = next(ranker for ranker in start.run.rankers.values() if ranker.arch == options.arch)
    return other.members[0].scorer.settings


def fresh(kind: Kind, arch: str, seed: int = 0, /, **settings: Any) -> Ranker:
    return Ranker((Member(registry.named(arch).build(kind, settings, int(seed))),))


def _differing(ranker: Ranker, settings: Mapping[str, Any]) -> str | None:
    """The first of these settings that a member has otherwise, in words."""
    for member in ranker.members:
        for name, value in settings.items():
            if (own := member.scorer.settings.get(name)) != value:
                return f"{name} {own}, not {value}"
    return None


def kept(kind: Kind, start: Start, options: Options) -> Ranker:
    """The weights for a kind of which there is no graph to train on."""
    given = start.run.rankers[kind] if isinstance(start, CostModel) else None
    if given and given.provenance.trained_on:
        return given
    return shipped(options.arch if options.architecture.weights(SHIPPED) else registry.DEFAULT).run.rankers[kind]
