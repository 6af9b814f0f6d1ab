"""The trainings of one seed: shared layout weights, each layout collection's own from those, and tile weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import load_model
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.scorer import Network, Recipe
from tpugraphs.training.data import held_out
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Callback, Options
from tpugraphs.training.plans import ANEW
from tpugraphs.training.running import claimed, run_training
from tpugraphs.training.starts import starting_points

SHARED, TILE = "shared", "tile:xla"


@dataclass(frozen=True)
class Stage:
    name: str  # of its folder
    examples: list[Example]
    options: Options  # but for the seed and the steps
    held: list[Example]  # those of the examples that select its weights
    ranks: tuple[str, ...]  # the collections that it is for, unless a later stage is
    fine_tunes: bool = False

    def network(self) -> Network:
        """As it is before any training."""
        return _untrained(self.options, self.examples)

    def recipe(self) -> Recipe:
        return _recipe(self.options, self.examples)

    def folder(self, out: Path, seed: int) -> Path:
        return out / f"seed-{seed}" / self.name

    def train(
        self, out: Path, seed: int, steps: int, distributed: DistributedContext, callbacks: Sequence[Callback] = (),
        deadline: float | None = None,
    ) -> CostModel:  # fmt: skip
        """A finished run is only checked: it must have begun with these graphs, options and weights."""
        folder = self.folder(out, seed)
        options = replace(self.options, seed=seed, steps=steps, callbacks=callbacks, resume=folder.exists())
        start = load_model(folder.with_name(SHARED)) if self.fine_tunes else None
        try:
            with claimed(folder, options, distributed) as destination:
                return run_training(
                    self.examples, [], start, options, distributed, destination, logging.DEBUG, deadline
                )
        except InputError as error:
            raise InputError(str(error).replace(ANEW, "another --out starts anew")) from None


def folder_name(collection: str) -> str:
    return collection.replace(":", "-")


def stages_of(examples: list[Example], options: Options) -> list[Stage]:
    """The shared weights never see the programs that are held out, so those can select each collection's own."""
    if not examples:
        raise InputError("there is no graph to train on in the train splits of Kaggle's collections")
    by_collection = {name: [each for each in examples if each.collection == name] for name in KAGGLE_COLLECTIONS}
    layouts = tuple(name for name in KAGGLE_COLLECTIONS if name != TILE)
    present, stages = [name for name in layouts if by_collection[name]], []
    seen: frozenset[str] = frozenset()
    if is_shared := len(present) > 1:
        together = [example for name in present for example in by_collection[name]]
        out = {example.summary.fingerprint for example in _held(options, together, seen)}
        rest = [example for example in together if example.summary.fingerprint not in out]
        stages.append(Stage(SHARED, rest, replace(options, hold_out=0), [], layouts))
        seen = frozenset(example.summary.fingerprint for example in rest)
    for name in present:
        own, ranks = by_collection[name], (name,) if is_shared else layouts
        stages.append(Stage(folder_name(name), own, options, _held(options, own, seen), ranks, is_shared))
    if kernels := by_collection[TILE]:
        stages.append(Stage(folder_name(TILE), kernels, options, _held(options, kernels, frozenset()), (TILE,)))
    return stages


def _held(options: Options, examples: list[Example], seen: frozenset[str]) -> list[Example]:
    return held_out(examples, options.hold_out, _recipe(options, examples).settles, seen)


def _untrained(options: Options, examples: list[Example]) -> Network:
    network = starting_points(None, options, examples)[examples[0].summary.kind].scorers[0]
    assert isinstance(network, Network)
    return network


def _recipe(options: Options, examples: list[Example]) -> Recipe:
    return _untrained(options, examples).recipe([example.summary for example in examples], from_scratch=True)
