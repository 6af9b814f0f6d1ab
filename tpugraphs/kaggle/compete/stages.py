"""The training runs of one seed.

First, shared weights are trained on all the layout collections. Those are then fine-tuned on each layout collection
separately. Last, tile weights are trained.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, KAGGLE_LAYOUT_COLLECTIONS, KAGGLE_TILE_COLLECTION
from tpugraphs.graph.graphs import Kind
from tpugraphs.kaggle.submission_csv import kind_of
from tpugraphs.model.competition_folder import OTHER_LAYOUTS, folder_name
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.loading import load_model
from tpugraphs.model.run_folder import remove_run, stored_plan
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.network import Network
from tpugraphs.nn.recipes import Recipe
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options, with_keys
from tpugraphs.training.resuming import claim_folder
from tpugraphs.training.starts import Start, starting_points, with_class_defaults
from tpugraphs.training.train import run_training

# The name of the stage that trains on all the layout collections.
SHARED_STAGE = "shared"


@dataclass(frozen=True)
class Stage:
    """One training run, which is repeated for each seed.

    Attributes:
        name: The name of its folder: "shared", or a collection's `folder_name`.
        examples: The training graphs, including those that are held out.
        valid: The user's validation graphs.
        start: The user's model to start from, if any.
        options: The training options. `train` sets the seed and the steps.
        collections: The collections that its weights rank, unless a later stage also lists them.
        fine_tunes: The stage from whose weights of the same seed it starts, in place of `start`.
    """

    name: str
    examples: list[Example]
    valid: list[Example]
    start: Start
    options: Options
    collections: tuple[str, ...]
    fine_tunes: "Stage | None" = None

    @property
    def kind(self) -> Kind:
        """The kind of its graphs."""
        return self.examples[0].summary.kind

    def network(self) -> Network:
        """Return a network like the one that the stage trains."""
        network = self._starting_point.scorers[0]
        assert isinstance(network, Network)
        return network.clone_for_training(with_class_defaults(self.options).configs_a_step)

    def recipe(self) -> Recipe:
        """Return the hyperparameters that the architecture asks for when it trains on these graphs from scratch."""
        return self.network().recipe([example.summary for example in self.examples], from_scratch=True)

    @cached_property
    def split(self) -> TrainingSplit:
        """What its training will use each graph for."""
        learned = self._starting_point.provenance.trained_on
        if self.fine_tunes:
            learned |= {example.summary.fingerprint for example in self.fine_tunes.examples}
        return TrainingSplit.of(self.examples, self.valid, learned, self.options.hold_out, self.recipe().stable_phase)

    @property
    def has_selecting_valid(self) -> bool:
        """Whether the user's validation graphs select its weights, so that it holds out no training graphs."""
        return bool(self.split.valid.selecting) and not self.split.valid.held_out

    @property
    def held_out_examples(self) -> list[Example]:
        """Those of `examples` that choose the checkpoint, and are at most trained on at the end."""
        trained = {id(example) for example in self.split.train}
        return [example for example in self.examples if id(example) not in trained]

    @cached_property
    def _starting_point(self) -> Ensemble:
        return starting_points(self.start, self.options, self.examples)[self.kind]

    def folder(self, out: Path, seed: int) -> Path:
        """Return where one seed's run is saved.

        Args:
            out: The competition's output folder.
            seed: The ensemble member's seed.

        Returns:
            The path `out/seed-N/NAME`.
        """
        return out / f"seed-{seed}" / self.name

    def begun_steps(self, out: Path, seed: int) -> int | None:
        """Return the steps with which one seed's run began.

        Args:
            out: The competition's output folder.
            seed: The ensemble member's seed.

        Returns:
            The number of steps, or None if the run has not begun.
        """
        return (stored_plan(self.folder(out, seed)) or {}).get("steps")

    def train(self, out: Path, seed: int, steps: int, distributed: DistributedContext) -> CostModel:
        """Train one seed, or resume it if its folder exists. A finished run is only checked.

        Args:
            out: The competition's output folder.
            seed: The random seed, which also names the folder.
            steps: How many optimizer steps to take.
            distributed: The processes that train together.

        Returns:
            The trained model, which is also saved in `folder(out, seed)`.

        Raises:
            InputError: If the folder holds a run that began with other graphs, options or weights.
        """
        folder = self.folder(out, seed)
        callbacks = with_keys(self.options.callbacks, seed=seed, stage=self.name)
        options = replace(self.options, seed=seed, steps=steps, callbacks=callbacks, resume=folder.exists())
        start = load_model(self.fine_tunes.folder(out, seed)) if self.fine_tunes else self.start
        with claim_folder(folder, options, distributed) as destination:
            return run_training(self.examples, self.valid, start, options, distributed, destination)


def plan_stages(examples: list[Example], candidates: list[Example], start: Start, options: Options) -> list[Stage]:
    """Divide the training graphs into stages.

    The shared stage never sees the held-out programs, so that those can choose each fine-tuned checkpoint. If only one
    layout collection has graphs, there is no shared stage, and that collection's weights rank all layout graphs.

    Args:
        examples: The training graphs of Kaggle's collections.
        candidates: The user's validation graphs. One goes to the stages of its collection or, if it is of none of
            Kaggle's, to all stages of its kind.
        start: The model that the first stage of each kind fine-tunes, if any.
        options: The training options of all stages.

    Returns:
        The stages in the order in which to train them.

    Raises:
        InputError: If there are no graphs.
    """
    if not examples:
        raise InputError("there is no graph to train on in the train splits of Kaggle's collections")
    all_layouts = (*KAGGLE_LAYOUT_COLLECTIONS, OTHER_LAYOUTS)
    stages = []
    for collection in (*KAGGLE_LAYOUT_COLLECTIONS, KAGGLE_TILE_COLLECTION):
        if graphs := [example for example in examples if example.collection == collection]:
            valid = [example for example in candidates if _validates(example, collection)]
            stages.append(Stage(folder_name(collection), graphs, valid, start, options, (collection,)))
    layout_stages = [stage for stage in stages if stage.kind == "layout"]
    tile_stages = stages[len(layout_stages) :]
    if len(layout_stages) < 2:
        return [*(replace(stage, collections=all_layouts) for stage in layout_stages), *tile_stages]

    layouts = [example for stage in layout_stages for example in stage.examples]
    unvalidated = [example for stage in layout_stages if not stage.has_selecting_valid for example in stage.examples]
    held = replace(layout_stages[0], examples=unvalidated, valid=[]).held_out_examples if unvalidated else []
    excluded = {example.summary.fingerprint for example in held}
    shared = Stage(
        SHARED_STAGE,
        [example for example in layouts if example.summary.fingerprint not in excluded],
        [example for example in candidates if example.summary.kind == "layout"],
        start,
        replace(options, hold_out=0),
        all_layouts,
    )
    return [shared, *(replace(stage, fine_tunes=shared) for stage in layout_stages), *tile_stages]


def remove_stages(out: Path) -> None:
    """Remove the runs of all stages and seeds, to start anew. The user's own files stay.

    Args:
        out: The competition's output folder.
    """
    names = [SHARED_STAGE, *map(folder_name, KAGGLE_COLLECTIONS)]
    for seed_folder in seed_folders(out):
        for name in names:
            remove_run(seed_folder / name)
        with suppress(OSError):
            seed_folder.rmdir()


def seed_folders(out: Path) -> list[Path]:
    """List the folders that hold the stages of one seed each.

    Args:
        out: The competition's output folder, which need not exist.

    Returns:
        The paths `out/seed-N`, in order.
    """
    return sorted(folder for folder in out.glob("seed-*") if folder.name.removeprefix("seed-").isdigit())


def _validates(example: Example, collection: str) -> bool:
    if example.collection in KAGGLE_COLLECTIONS:
        return example.collection == collection
    return example.summary.kind == kind_of(collection)
