"""For each seed: shared layout weights, each layout collection's own from those, and tile weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tpugraphs as tg
from scripts.recipe.selection import Share
from tpugraphs.io.collections import KAGGLE_COLLECTIONS
from tpugraphs.progress import log
from tpugraphs.training.data import read_examples
from tpugraphs.training.options import Options
from tpugraphs.training.processes import Processes

ARCH = "gnn"
TILE = "tile:xla"
LAYOUTS = tuple(collection for collection in KAGGLE_COLLECTIONS if collection != TILE)

# Steps for each training graph, at an effort of 1. A step takes 4 layout graphs, or 16 kernels.
_SHARED_STEPS, _FINE_TUNING_STEPS, _TILE_STEPS = 1.25, 0.4, 0.2
_LEAST_STEPS = 20


def usable_graphs(data: tg.Dataset, processes: Processes, skip_bad: bool) -> dict[str, list[Path]]:
    """The training files that have something to rank and sound runtimes. This fills the feature cache."""
    files = [file for collection in KAGGLE_COLLECTIONS for file in data.files(collection, "train")]
    examples, _ = read_examples(files, (), Options(ARCH), processes, skip_bad)
    if not examples:
        raise tg.InputError(f"{data.root}: there is no graph to train on in the train splits of Kaggle's collections")
    usable = {example.source for example in examples}
    by_collection = {
        name: [file for file in data.files(name, "train") if file in usable] for name in KAGGLE_COLLECTIONS
    }
    return {collection: own for collection, own in by_collection.items() if own}


def folder_name(collection: str) -> str:
    return collection.replace(":", "-")


@dataclass(frozen=True)
class Training:
    shares: Mapping[str, Share]
    out: Path
    effort: float
    settings: Mapping[str, int]
    device: str

    def runs(self, seeds: int) -> dict[str, list[Path]]:
        """Train all that is not finished. Returns each collection's runs: one for each seed, or none."""
        by_seed = [self._runs_of(seed) for seed in range(seeds)]
        return {name: [runs[name] for runs in by_seed if name in runs] for name in KAGGLE_COLLECTIONS}

    def _runs_of(self, seed: int) -> dict[str, Path]:
        runs = {}
        if layouts := [collection for collection in LAYOUTS if collection in self.shares]:
            shared = self._train("shared", layouts, _SHARED_STEPS, seed)
            runs = dict.fromkeys(LAYOUTS, shared)
            for collection in layouts:
                runs[collection] = self._train(folder_name(collection), [collection], _FINE_TUNING_STEPS, seed, shared)
        if TILE in self.shares:
            runs[TILE] = self._train(folder_name(TILE), [TILE], _TILE_STEPS, seed)
        return runs

    def _train(self, name: str, collections: list[str], pace: float, seed: int, init: Path | None = None) -> Path:
        """A finished run is only checked: it must have begun with these graphs, options and weights."""
        folder = self.out / f"seed-{seed}" / name
        graphs = [file for collection in collections for file in self.shares[collection].training]
        steps = math.ceil(self.effort * max(pace * len(graphs), _LEAST_STEPS))
        log.info("Seed %d, %s: %d steps", seed, name, steps)
        tg.train(
            graphs,
            valid=[file for collection in collections for file in self.shares[collection].selecting],
            arch=ARCH,
            settings=self.settings,
            seed=seed,
            steps=steps,
            init=init,
            device=self.device,
            out=folder,
            resume=folder.exists(),
        )
        return folder
