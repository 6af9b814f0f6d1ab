"""The dataset's npz files."""

import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.outputs import writing
from tpugraphs.data.archive import Archive, StoredArray
from tpugraphs.data.collections import collection_of, collection_of_graph, graph_name, is_searched
from tpugraphs.data.preprocessed import check_edges, clear_trailing, pad_with_zeros
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.program import Program
from tpugraphs.graph.tiles import BOUNDS, TILE_SLOTS

MAX_NODES = 2_000_000
MAX_EDGES = 20_000_000
MAX_CONFIGS = 10_000_000
# No size, bound or runtime comes near this, and below it every value converts to int64 exactly.
_MAX_VALUE = 2**62


def read_npz(path: PathLike, configs: bool = True) -> Graph:
    """Read a layout or tile file, whatever numeric types it was saved with. Without `configs`, that is quick."""
    file = as_path(path)
    with naming(path), file.open("rb") as stream:
        archive = Archive(stream)
        program = _read_program(archive)
        runtimes = _integers(_open(archive, "config_runtime", [("configs", MAX_CONFIGS)]), 0, _MAX_VALUE)
        if not len(runtimes):
            raise InputError("there are no configs")
        if runtimes.any() and not runtimes.all():
            raise InputError(f"config {runtimes.argmin()} has runtime 0, while others have labels")
        is_layout = "node_config_feat" in archive or "node_config_ids" in archive
        shared: dict[str, Any] = {
            "name": graph_name(file),
            "program": program,
            "config_runtime": runtimes,
            "label_source": _label_source(archive),
            "collection": collection_of_graph(file, "layout" if is_layout else "tile"),
        }
        graph: Graph
        if is_layout:
            node_ids = _read_node_ids(archive, len(program))
            knobs = _read_knobs(archive, node_ids, len(runtimes)) if configs else Knobs.none(node_ids)
            graph = LayoutGraph(knobs=knobs, mandatory=_is_mandatory(archive, shared["label_source"]), **shared)
        elif "config_feat" in archive:
            stored = _open(archive, "config_runtime_normalizers", [len(runtimes)])
            normalizers = _integers(stored, int(runtimes.any()), _MAX_VALUE).clip(1)
            graph = TileGraph(config_feat=_read_bounds(archive, len(runtimes)), normalizers=normalizers, **shared)
        else:
            raise InputError("the key node_config_feat (layout) or config_feat (tile) is missing")
        if not configs:
            return graph.without_configs()
        return replace(graph, default_config=_default_config(archive, graph, file))


def _read_bounds(archive: Archive, configs: int) -> np.ndarray:
    bounds = np.ascontiguousarray(_whole(_open(archive, "config_feat", [configs, TILE_SLOTS]), -1, _MAX_VALUE), "f4")
    if bounds.min() < 0:
        for part in BOUNDS:
            clear_trailing(bounds, part)
        if bounds.min() < 0:
            raise InputError("config_feat holds -1, not at least 0")
    return bounds


def _default_config(archive: Archive, graph: Graph, file: Path) -> int | None:
    """The compiler's own choice, where the file or its folder tells it. Random search does not start there."""
    if "default_config_feat" in archive:
        # By content and not by index, so that it holds when someone shuffles or drops configs.
        stored = archive.open("default_config_feat")
        return graph.find(stored.read()) if stored.dtype.kind in "iuf" and len(stored.shape) in (1, 2) else None
    if not isinstance(graph, LayoutGraph):
        return None
    collection = graph.collection or collection_of(file.resolve())
    return 0 if graph.labelled and is_searched(collection) else _unforced_config(graph)


def _unforced_config(graph: LayoutGraph) -> int | None:
    return graph.find(np.full((len(graph.knobs.node_ids), LAYOUT_SLOTS), -1))


def _default_keys(graph: Graph) -> dict[str, np.ndarray]:
    """The default config's slots. An empty array says that it is unknown, whatever folder the file is put in."""
    if graph.default_config is None:
        return {"default_config_feat": np.zeros(0, np.float32)} if graph.kind == "layout" and graph.labelled else {}
    if isinstance(graph, LayoutGraph) and graph.default_config == 0 == _unforced_config(graph):
        return {}
    return {"default_config_feat": graph.select([graph.default_config]).encode()[0]}


def _read_program(archive: Archive) -> Program:
    features = _open(archive, "node_feat", [("nodes", MAX_NODES), columns.COUNT]).read()
    nodes = len(features)
    if not nodes:
        raise InputError("there are no nodes")
    if not -_MAX_VALUE <= float(features.min()) <= float(features.max()) <= _MAX_VALUE:
        node, column = np.argwhere(~(np.abs(features.astype(np.float64)) <= _MAX_VALUE))[0]
        raise InputError(f"node_feat holds {features[node, column]} at node {node}, column {column}")
    # Newer opcodes than ours are the dataset's own "unknown".
    opcodes = _integers(_open(archive, "node_opcode", [nodes]), 0, 255)
    pad_with_zeros(features, opcodes)
    sizes = features[:, columns.SHAPE.values]
    if (sizes < 0).any() or (sizes != np.floor(sizes)).any():
        raise InputError("node_feat holds a fractional or negative size; if it was scaled, use the original file")
    edges = _integers(_open(archive, "edge_index", [("edges", MAX_EDGES), 2]), 0, nodes - 1)
    check_edges(edges, opcodes)
    keys = edges[:, 0] * nodes + edges[:, 1]
    if (np.diff(keys) <= 0).any():
        edges = edges[np.unique(keys, return_index=True)[1]]
    splits = None
    if "node_splits" in archive:
        stored = archive.open("node_splits")
        expected: list[int | tuple[str, int]] = [1] * (len(stored.shape) == 2) + [("splits", MAX_NODES)]
        splits = _integers(_open(archive, "node_splits", expected), 0, nodes).reshape(1, -1)
    program = Program(
        node_feat=np.ascontiguousarray(features, np.float32),
        node_opcode=np.where(opcodes < len(OPCODES), opcodes, 0).astype(np.uint8),
        edge_index=edges,
        node_splits=splits,
    )
    if "loop_trips" not in archive:
        return program
    trips = _integers(_open(archive, "loop_trips", [("loops", nodes), 2]), 0, _MAX_VALUE)
    with naming("loop_trips"):
        return replace(program, trips=program.with_trips(dict(trips.tolist())).trips)


def _read_node_ids(archive: Archive, nodes: int) -> np.ndarray:
    node_ids = _integers(_open(archive, "node_config_ids", [("configurable nodes", nodes)]), 0, nodes - 1)
    if len(np.unique(node_ids)) < len(node_ids):
        raise InputError("node_config_ids lists a node twice")
    return node_ids


def _read_knobs(archive: Archive, node_ids: np.ndarray, configs: int) -> Knobs:
    stored = _open(archive, "node_config_feat", [configs, len(node_ids), LAYOUT_SLOTS])
    return Knobs.from_blocks(node_ids, stored.blocks())


def _label_source(archive: Archive) -> str:
    if "label_source" not in archive:
        return "measured"
    stored = archive.open("label_source")
    if stored.dtype.kind in "SU" and stored.shape in ((), (1,)) and stored.dtype.itemsize < 256:
        raw = stored.read().tobytes().replace(b"\0", b"").decode(errors="replace")
        if raw in LABEL_SOURCES:
            return raw
    raise InputError(f"label_source is none of {', '.join(LABEL_SOURCES)}")


def _is_mandatory(archive: Archive, label_source: str) -> bool:
    """A file that does not say is the autotuner's, unless the compiler estimated its labels for layouts from JAX."""
    if "layouts_obeyed" not in archive:
        return label_source == "estimated"
    stored = archive.open("layouts_obeyed")
    if stored.dtype.kind in "biuf" and stored.shape in ((), (1,)) and (flag := stored.read().item()) in (0, 1):
        return bool(flag)
    raise InputError("layouts_obeyed is neither true nor false")


def _open(archive: Archive, key: str, expected: list[int | tuple[str, int]]) -> StoredArray:
    """Check a header. Each dimension is expected to have one size, or is named with its limit."""
    stored = archive.open(key)
    if stored.dtype.kind not in "iuf":
        raise InputError(f"{key} holds {stored.dtype}, not numbers")
    pairs = list(zip(stored.shape, expected, strict=False))
    if len(stored.shape) != len(expected) or any(isinstance(want, int) and want != n for n, want in pairs):
        wanted = ", ".join(str(want if isinstance(want, int) else want[0]) for want in expected)
        raise InputError(f"{key} has shape {stored.shape}, but the file needs ({wanted})")
    for size, want in pairs:
        if isinstance(want, tuple) and size > want[1]:
            raise InputError(f"{key} has {size:,} {want[0]}, above the limit of {want[1]:,}")
    return stored


def _whole(stored: StoredArray, low: int, high: int) -> np.ndarray:
    values = stored.read()
    if values.size and not low <= float(values.min()) <= float(values.max()) <= high:
        wide = values.astype(np.float64)
        allowed = f"at least {low}" if high == _MAX_VALUE else f"from {low} to {high}"
        raise InputError(f"{stored.key} holds {values[~((wide >= low) & (wide <= high))][0]}, not {allowed}")
    if values.dtype.kind == "f" and (fractional := values != np.floor(values)).any():
        raise InputError(f"{stored.key} holds {values[fractional][0]}, not a whole number")
    return values


def _integers(stored: StoredArray, low: int, high: int) -> np.ndarray:
    return np.ascontiguousarray(_whole(stored, low, high), np.int64)


def write_npz(graph: Graph, path: PathLike) -> None:
    """Write a graph with the dataset's keys and types, its layout configs a block at a time."""
    program = graph.program
    arrays = {
        "node_feat": program.node_feat,
        "node_opcode": program.node_opcode,
        "edge_index": program.edge_index,
        "config_runtime": graph.config_runtime,
        **_default_keys(graph),
    }
    if graph.label_source != "measured":
        arrays["label_source"] = np.array(graph.label_source)
    if program.trips:
        arrays["loop_trips"] = np.array(sorted(program.trips.items()), dtype=np.int64)
    if isinstance(graph, TileGraph):
        arrays |= {"config_feat": graph.config_feat, "config_runtime_normalizers": graph.normalizers}
    elif program.node_splits is not None:
        arrays["node_splits"] = program.node_splits
    with writing(path, is_graph=True) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        if isinstance(graph, LayoutGraph):
            knobs = graph.knobs
            arrays["node_config_ids"] = knobs.node_ids
            if graph.mandatory != (graph.label_source == "estimated"):
                arrays["layouts_obeyed"] = np.array(graph.mandatory)
            step = 1 + 50_000 // max(len(knobs.node_ids), 1)
            blocks = (knobs.encode(slice(i, i + step)) for i in range(0, graph.num_configs, step))
            shape = (graph.num_configs, len(knobs.node_ids), LAYOUT_SLOTS)
            _write_array(archive, "node_config_feat", shape, np.dtype(np.float32), blocks)
        for key, array in arrays.items():
            _write_array(archive, key, array.shape, array.dtype, [array])


def _write_array(
    archive: zipfile.ZipFile, key: str, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[np.ndarray]
) -> None:
    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        for block in blocks:
            member.write(block.tobytes())
