"""Reading any file that holds graphs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tpugraphs.errors import InputError, naming
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.io.atomic import PathLike
from tpugraphs.io.npz import read_npz


def load(path: PathLike, *, candidates: int = 1000, seed: int = 0) -> Graph:
    """Read one graph: a layout or tile npz file, a tuning protobuf, or an HLO module as a proto or as text.

    HLO holds no configs, so up to `candidates` are drawn from `seed`. Config 0 is then the compiler's default.
    """
    graphs = load_all(path, candidates=candidates, seed=seed)
    if len(graphs) > 1:
        raise InputError(
            f"{path}: it holds {len(graphs)} kernels; `load_all` reads them, and `tpugraphs convert` splits them"
        )
    return graphs[0]


def load_all(path: PathLike, *, candidates: int = 1000, seed: int = 0) -> list[Graph]:
    """Read every graph in a file. Only a tile tuning protobuf has more than one."""
    file = Path(path).expanduser()
    with naming(path):
        with file.open("rb") as stream:
            is_zip = stream.read(4) == b"PK\x03\x04"
        if is_zip or file.suffix.lower() == ".npz":
            return [read_npz(path)]
        from tpugraphs.io.hlo import read_module
        from tpugraphs.io.tuning import read_tuning_data

        data = file.read_bytes()
        if not data:
            raise InputError("the file is empty")
        if graphs := read_tuning_data(data, file.stem):
            return graphs
        text = data.decode("utf-8-sig", errors="replace")
        if "\0" not in text and ("HloModule" in text[:4096] or "ENTRY " in text) and "\ufffd" not in text[:4096]:
            from tpugraphs.xla import parse_text

            data = parse_text(text)
        elif file.suffix.lower() in (".txt", ".hlo", ".mlir"):
            raise InputError(
                "this is not HLO text in UTF-8; JAX writes that with as_text('hlo'), and StableHLO without"
            )
        return [draw_candidates(file.stem, read_module(data)[1], candidates, seed)]


def from_jax(function: Callable[..., Any], *args: Any, candidates: int = 1000, seed: int = 0) -> LayoutGraph:
    """The graph of `function(*args)`, with candidates drawn as `load` does for HLO.

    The arguments are arrays or `jax.ShapeDtypeStruct`s, in any pytrees. Nothing is run. Only nodes that
    `xla.apply` can force are configurable.
    """
    from tpugraphs.xla.tracing import Traced

    return Traced(function, args).candidates(candidates, seed)
