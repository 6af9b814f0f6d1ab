"""A dataset of the real one's size, generated from seeds. A finished file is never made twice."""

import math
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from scripts.simulate import tile_graph
from scripts.simulate.families import BATCHES, OTHER_BATCHES, Size, family_graph
from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.progress import track
from tpugraphs.data.collections import SPLITS, split_folder
from tpugraphs.data.npz import write_npz
from tpugraphs.graph.graphs import Graph

# In the train, valid and test splits.
GRAPHS = {
    "layout:xla:default": (61, 7, 8),
    "layout:xla:random": (69, 7, 8),
    "layout:nlp:default": (198, 20, 17),
    "layout:nlp:random": (207, 20, 17),
    "tile:xla": (5709, 676, 844),
}
_TEST_CONFIGS = 1000
_KERNEL_CONFIGS = 1800
_KERNELS_A_PROGRAM = 80

# A source's families take these sizes in turn. Those of xla are the five real graphs'. The least and the largest of
# nlp are two real test files', mixed with configs that come to the collections' totals.
_SIZES = {
    "xla": [
        Size(372, 26, 9, 47_712),
        Size(5605, 161, 8, 10_528),
        Size(2774, 56, 7, 1159),
        Size(43_615, 1158, 14, 1960),
        Size(13_342, 634, 60, 4999),
    ],
    "nlp": [
        *[Size(1096, 56, 14, 100_040), Size(5000, 200, 20, 25_000), Size(1096, 56, 14, 100_040)] * 3,
        Size(21_918, 848, 25, 8000),
    ],
}
# Of the training split. Every other xla program of the later splits is of a new family, and all nlp ones are twins.
_FAMILIES = {"xla": 20, "nlp": 10}
_FIRST_FAMILY = {"xla": 0, "nlp": 100}
_DRIFT = {"default": 0.55, "random": 0.95}


def saved(path: Path, make: Callable[[], Graph]) -> Path:
    """Return the path of a generated graph, after writing the file if it is missing.

    Args:
        path: Where the graph is kept.
        make: Generates the graph.
    """
    if not path.exists():
        write_npz(make(), path)
    return path


def _write_layout(path: Path, family: int, twin: int, size: Size, search: str, labelled: bool, lists: Path) -> None:
    """Deflating 150 GB would take half an hour, so graphs of one size and search share a list of configs. Each
    file still holds its own copy, beside its own program and runtimes, and takes as long to read as any other."""
    graph = family_graph(family, twin, size, _DRIFT[search], BATCHES if path.parent.name == "train" else OTHER_BATCHES)
    if not (template := lists / f"{search}-{size.nodes}-{size.configs}.npz").exists():
        with atomic_write(template) as scratch, scratch.open("wb") as stream:
            np.savez_compressed(stream, node_config_feat=graph.encode())
    arrays = {
        **{key: getattr(graph.program, key) for key in ("node_feat", "node_opcode", "edge_index")},
        "node_config_ids": graph.knobs.node_ids,
        "config_runtime": graph.config_runtime * labelled,
        "label_source": np.array("simulated"),
    }
    with (
        atomic_write(path) as scratch,
        zipfile.ZipFile(shutil.copy(template, scratch), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array)


def _write_kernel(path: Path, seed: int, labelled: bool) -> None:
    graph = tile_graph(seed, nodes=2 + seed % 77, configs=_KERNEL_CONFIGS)
    write_npz(replace(graph, config_runtime=graph.config_runtime * labelled), path)


def _jobs(root: Path, scale: float) -> Iterator[tuple]:
    """For each file, its writer, its path and the writer's other arguments."""
    for collection, counts in GRAPHS.items():
        kind, source, *search = collection.split(":")
        for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
            folder = root / "npz" / split_folder(collection, split)
            labelled = split != "test"
            # A seed is a program: the same in `default` and in `random`, and in no other split.
            for seed in range(10_000 * number, 10_000 * number + math.ceil(scale * count)):
                if kind == "tile":
                    yield _write_kernel, folder / f"program{seed // _KERNELS_A_PROGRAM}_{seed}.npz", seed, labelled
                    continue
                is_new = source == "xla" and split != "train" and seed % 2
                family = seed if is_new else seed % _FAMILIES[source] + _FIRST_FAMILY[source]
                size = _SIZES[source][family % len(_SIZES[source])]
                sized = size if labelled else replace(size, configs=_TEST_CONFIGS)
                path = folder / f"family{family}.{seed}.npz"
                yield _write_layout, path, family, seed, sized, *search, labelled, root / "lists"


def generate(root: Path, scale: float) -> None:
    """Write the files of the simulated dataset that are missing.

    Args:
        root: The folder for generated files.
        scale: The fraction of each split's graphs to write, and one at least. A graph's size is the same at any scale.
    """
    jobs = [joblib.delayed(write)(path, *rest) for write, path, *rest in _jobs(root, scale) if not path.exists()]
    for _ in track(joblib.Parallel(-1, return_as="generator")(jobs), "Generating", len(jobs)):
        pass
