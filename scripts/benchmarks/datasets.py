"""Full-size datasets, generated from seeds with the sizes of real files. A finished file is never made twice."""

import shutil
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scripts.simulate import layout_graph, tile_graph
from tpugraphs.graph.graphs import Graph
from tpugraphs.io.atomic import replacing
from tpugraphs.io.npz import write_npz
from tpugraphs.progress import track

# The sizes of the dataset's two nlp test files that are at hand.
NLP_RANDOM: dict[str, Any] = {"nodes": 1096, "configurable": 56, "knobs": 14, "drift": 0.95}
NLP_DEFAULT: dict[str, Any] = {"nodes": 21_918, "configurable": 848, "knobs": 25, "drift": 0.55}
_CONFIG_LISTS = 3


def saved(path: Path, make: Callable[[], Graph]) -> Path:
    if not path.exists():
        write_npz(make(), path)
    return path


def _layouts(folder: Path, graphs: int, configs: int, sizes: dict[str, Any], labelled: bool) -> None:
    """Deflating 60 GB would take most of an hour, so the graphs share three lists of configs. Each file still
    holds its own copy, beside its own program and runtimes, and takes as long to read as any other."""
    for seed in track(range(graphs), f"Generating {folder.name}", graphs):
        if (path := folder / f"chain{seed}.npz").exists():
            continue
        graph = layout_graph(seed, configs=configs, config_seed=seed % _CONFIG_LISTS, **sizes)
        if not (template := folder / f".configs{seed % _CONFIG_LISTS}.npz").exists():
            with replacing(template) as scratch, scratch.open("wb") as stream:
                np.savez_compressed(stream, node_config_feat=graph.encode())
        arrays = {
            **{key: getattr(graph.program, key) for key in ("node_feat", "node_opcode", "edge_index")},
            "node_config_ids": graph.knobs.node_ids,
            "config_runtime": graph.config_runtime * labelled,
            "label_source": np.array("simulated"),
        }
        with (
            replacing(path) as scratch,
            zipfile.ZipFile(shutil.copy(template, scratch), "a", zipfile.ZIP_DEFLATED) as archive,
        ):
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w") as member:
                    np.save(member, array)


def _kernels(folder: Path, graphs: int, configs: int, labelled: bool) -> None:
    def make(seed: int) -> Graph:
        graph = tile_graph(seed, nodes=2 + seed % 77, configs=configs)
        return replace(graph, config_runtime=graph.config_runtime * labelled)

    for seed in track(range(graphs), f"Generating {folder.name}", graphs):
        saved(folder / f"program{seed % 50}_{seed}.npz", lambda seed=seed: make(seed))


def generate(root: Path) -> None:
    # Random configs repeat, and training merges repeats, so there are a few more than 16 and 10 million.
    _layouts(root / "npz/layout/nlp/random/train", 207, 77_800, NLP_RANDOM, labelled=True)
    _kernels(root / "npz/tile/xla/train", 5709, 1900, labelled=True)
    _layouts(root / "npz/layout/nlp/default/test", 50, 1001, NLP_DEFAULT, labelled=False)
    _kernels(root / "npz/tile/xla/test", 844, 1500, labelled=False)
    saved(
        root / "large.npz",
        lambda: layout_graph(configs=40_000, **NLP_DEFAULT | {"nodes": 7000, "configurable": 300}),
    )
