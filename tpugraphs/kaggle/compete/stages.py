"""The training runs of one seed.

First, shared weights are trained on all the layout collections. Those are then fine-tuned on each layout collection
separately. Last, tile weights are trained from scratch.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import load_model
from tpugraphs.model.run_folder import stored_plan
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.network import Network
from tpugraphs.nn.recipes import Recipe
from tpugraphs.training.data import held_out
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Callback, Options
from tpugraphs.training.resuming import START_ANEW_HINT, claim_folder
from tpugraphs.training.starts import starting_points
from tpugraphs.training.train import run_training

# The name of the stage that trains on all the layout collections.
SHARED_STAGE = "shared"
_TILE_COLLECTION = "tile:xla"
_LAYOUT_COLLECTIONS = tuple(collection for collection in KAGGLE_COLLECTIONS if collection != _TILE_COLLECTION)


@dataclass(frozen=True)
class Stage:
    """One training run, which is repeated for each seed.

    Attributes:
        name: The name of its folder: "shared", or a collection's `folder_name`.
        examples: The training graphs, including those that are held out.
        options: The training options. `train` sets the seed and the steps.
        held_out_examples: Those of `examples` that are not trained on, and choose the checkpoint.
        collections: The collections that its weights rank, unless a later stage also lists them.
        fine_tunes: Whether it starts from the shared stage's weights of the same seed.
    """

    name: str
    examples: list[Example]
    options: Options
    held_out_examples: list[Example]
    collections: tuple[str, ...]
    fine_tunes: bool = False

    def network(self) -> Network:
        """Return a new, untrained network of the stage's architecture."""
        return _untrained_network(self.options, self.examples)

    def recipe(self) -> Recipe:
        """Return the hyperparameters that the architecture asks for when it trains on these graphs from scratch."""
        return _recipe(self.options, self.examples)

    def folder(self, out: Path, seed: int) -> Path:
        """Return where one seed's run is saved.

        Args:
            out: The competition's output folder.
            seed: The ensemble member, from 0.

        Returns:
            The path `out/seed-N/NAME`.
        """
        return out / f"seed-{seed}" / self.name

    def begun_steps(self, out: Path, seed: int) -> int | None:
        """Return the steps with which one seed's run began.

        Args:
            out: The competition's output folder.
            seed: The ensemble member, from 0.

        Returns:
            The number of steps, or None if the run has not begun.
        """
        return (stored_plan(self.folder(out, seed)) or {}).get("steps")

    def train(
        self,
        out: Path,
        seed: int,
        steps: int,
        distributed: DistributedContext,
        callbacks: Sequence[Callback] = (),
    ) -> CostModel:
        """Train one seed, or resume it if its folder exists. A finished run is only checked.

        Args:
            out: The competition's output folder.
            seed: The random seed, which also numbers the ensemble member.
            steps: How many optimizer steps to take.
            distributed: The processes that train together.
            callbacks: Functions that receive each record of the training log.

        Returns:
            The trained model, which is also saved in `folder(out, seed)`.

        Raises:
            InputError: If the folder holds a run that began with other graphs, options or weights.
        """
        folder = self.folder(out, seed)
        options = replace(self.options, seed=seed, steps=steps, callbacks=callbacks, resume=folder.exists())
        start = load_model(folder.with_name(SHARED_STAGE)) if self.fine_tunes else None
        try:
            with claim_folder(folder, options, distributed) as destination:
                return run_training(self.examples, [], start, options, distributed, destination, logging.DEBUG)
        except InputError as error:
            # Training's advice names --overwrite, which `compete` does not have.
            raise InputError(str(error).replace(START_ANEW_HINT, "another --out starts anew")) from None


def folder_name(collection: str) -> str:
    """Return a collection's name in a form that every file system allows.

    Args:
        collection: A name such as "tile:xla".

    Returns:
        A name such as "tile-xla".
    """
    return collection.replace(":", "-")


def plan_stages(examples: list[Example], options: Options) -> list[Stage]:
    """Divide the training graphs into stages.

    The shared stage never sees the held-out programs, so that those can choose each fine-tuned checkpoint. If only one
    layout collection has graphs, there is no shared stage, and that collection's weights rank all four.

    Args:
        examples: The training graphs of Kaggle's collections.
        options: The training options of all stages.

    Returns:
        The stages in the order in which to train them.

    Raises:
        InputError: If there are no graphs.
    """
    if not examples:
        raise InputError("there is no graph to train on in the train splits of Kaggle's collections")
    by_collection = {
        collection: [example for example in examples if example.collection == collection]
        for collection in KAGGLE_COLLECTIONS
    }
    layout_collections = [collection for collection in _LAYOUT_COLLECTIONS if by_collection[collection]]
    has_shared_stage = len(layout_collections) > 1

    stages = []
    seen_programs: frozenset[str] = frozenset()
    if has_shared_stage:
        layouts = [example for collection in layout_collections for example in by_collection[collection]]
        stages.append(_shared_stage(layouts, options))
        seen_programs = frozenset(example.summary.fingerprint for example in stages[0].examples)
    for collection in layout_collections:
        graphs = by_collection[collection]
        validation = _choose_held_out(options, graphs, seen_programs)
        covered = (collection,) if has_shared_stage else _LAYOUT_COLLECTIONS
        stages.append(Stage(folder_name(collection), graphs, options, validation, covered, fine_tunes=has_shared_stage))
    kernels = by_collection[_TILE_COLLECTION]
    if kernels:
        validation = _choose_held_out(options, kernels, frozenset())
        stages.append(Stage(folder_name(_TILE_COLLECTION), kernels, options, validation, (_TILE_COLLECTION,)))
    return stages


def _shared_stage(layouts: list[Example], options: Options) -> Stage:
    """Return the stage that trains on all layout graphs but those of the programs that later stages hold out."""
    excluded = {example.summary.fingerprint for example in _choose_held_out(options, layouts, frozenset())}
    examples = [example for example in layouts if example.summary.fingerprint not in excluded]
    return Stage(SHARED_STAGE, examples, replace(options, hold_out=0), [], _LAYOUT_COLLECTIONS)


def _choose_held_out(options: Options, examples: list[Example], seen_programs: frozenset[str]) -> list[Example]:
    """Return the graphs that training will hold out, if it starts from weights that have seen these programs."""
    return held_out(examples, options.hold_out, _recipe(options, examples).stable_phase, seen_programs)


def _untrained_network(options: Options, examples: list[Example]) -> Network:
    network = starting_points(None, options, examples)[examples[0].summary.kind].scorers[0]
    assert isinstance(network, Network)
    return network


def _recipe(options: Options, examples: list[Example]) -> Recipe:
    return _untrained_network(options, examples).recipe([example.summary for example in examples], from_scratch=True)
