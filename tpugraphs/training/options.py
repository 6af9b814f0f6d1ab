"""What a user says about a training. `train`, `crossval`, the estimator and the commands all take these fields."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from tpugraphs._base.errors import InputError, check_flags, check_integer, check_signature, wrong_type
from tpugraphs._base.paths import PathLike

if TYPE_CHECKING:  # The commands read this module, and `--help` loads no torch.
    from tpugraphs.model.cost_model import CostModel
    from tpugraphs.nn.features.cache import Graphs
    from tpugraphs.training.losses import Loss

# A line of the metrics.
Record = dict[str, Any]
Callback = Callable[[Record], object]

_BY_ARCHITECTURE = "Default: by the architecture."


def _flag(default: Any, help: str, metavar: str | None = None) -> Any:
    """A field that the commands take too."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """`arch` is a name, a class or None. After `starts.resolve` it is a name."""

    valid: "Graphs" = ()
    arch: Any = _flag(
        None,
        "An architecture, or your own PyG module. Default: gnn, or that of a run to fine-tune.",
        "NAME|MODULE:CLASS",
    )
    settings: Mapping[str, Any] | None = _flag(None, "A setting of the architecture, as in width=16.", "NAME=VALUE")
    seed: int = _flag(0, "The seed of all that is random.", "N")
    steps: int | None = _flag(None, "Default: by the amount of data.", "N")
    loss: "Loss" = _flag("pairwise", "pairwise, listmle or hinge.", "NAME")
    learning_rate: float | None = _flag(None, _BY_ARCHITECTURE)
    weight_decay: float | None = _flag(None, _BY_ARCHITECTURE)
    configs_a_step: int | None = _flag(None, f"For each graph. {_BY_ARCHITECTURE}", "N")
    patience: int | None = _flag(None, "Stop after N validations in a row with no gain.", "N")
    hold_out: float | None = _flag(
        None,
        "Of the training programs, up to 0.5, to select weights where no valid graphs do. "
        "Default: for gnn, 15% of a source that has 14 or more, up to 16.",
        "SHARE",
    )
    callbacks: Iterable[Callback] = ()
    init: "CostModel | PathLike | None" = _flag(
        None, "A run to fine-tune, `shipped` or `scratch`. Default: scratch.", "RUN"
    )
    device: str = _flag("auto", "auto, cpu, cuda or cuda:N.", "NAME")
    out: PathLike | None = None
    resume: bool = _flag(False, "Continue from the last checkpoint.")
    overwrite: bool = _flag(False, "Replace a run that is already there.")
    skip_bad: bool = _flag(False, "Go on without the files that cannot be read, and name them.")
    keep_damaged: bool = _flag(False, "Keep the graphs whose runtimes seem damaged.")


def checked(options: Options) -> Options:
    """As far as that needs no architecture. The callbacks are then in a list."""
    flags = {each.name: getattr(options, each.name) for each in fields(options) if each.type is bool}
    check_flags(**flags)
    if not isinstance(options.settings, Mapping | None):
        raise wrong_type("settings as a dict, such as {'width': 16}", options.settings)
    check_integer("seed", options.seed, 0)
    for name, least in (("steps", 1), ("configs_a_step", 2), ("patience", 1)):
        if (value := getattr(options, name)) is not None:
            check_integer(name, value, least)
    rate, decay, share = options.learning_rate, options.weight_decay, options.hold_out
    if rate is not None and not (isinstance(rate, Real) and 0 < rate < 10):
        raise InputError(f"the learning rate must lie between 0 and 10, not {rate!r}")
    if decay is not None and not (isinstance(decay, Real) and 0 <= decay < math.inf):
        raise InputError(f"weight_decay must be a number of 0 or more, not {decay!r}")
    if share is not None and not (isinstance(share, Real) and 0 <= share <= 0.5):
        raise InputError(f"--hold-out, or hold_out, must lie between 0 and 0.5, not {share!r}")
    return replace(options, keep_damaged=bool(options.keep_damaged), callbacks=_listed(options.callbacks))


def _listed(callbacks: Iterable[Callback] | None) -> list[Callback]:
    if not isinstance(callbacks, Iterable | None):
        raise wrong_type("a list of callbacks", callbacks)
    listed = [] if callbacks is None else list(callbacks)
    for callback in listed:
        if not callable(callback):
            raise wrong_type("a callback, which is a function of one event", callback)
        check_signature(callback, "a callback", "event")
    return listed


P = ParamSpec("P")
Given = TypeVar("Given")
Result = TypeVar("Result")


def as_keywords(
    cls: Callable[P, Given],
) -> Callable[[Callable[["Graphs", Given], Result]], Callable[Concatenate["Graphs", P], Result]]:
    """Turns `function(graphs, options)` into one whose keywords are the fields of `cls`, for editors and `help` too."""

    def decorate(function: Callable[["Graphs", Given], Result]) -> Any:
        own = inspect.signature(function)
        signature = own.replace(parameters=[own.parameters["graphs"], *inspect.signature(cls).parameters.values()])

        @functools.wraps(function)
        def call(graphs: "Graphs", **keywords: Any) -> Result:
            if unknown := keywords.keys() - signature.parameters.keys():
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}")
            return function(graphs, cls(**keywords))  # type: ignore[call-arg]

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate
