"""Reading any file that holds graphs."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs.data.collections import graph_name
from tpugraphs.data.file_types import HEAD_BYTES, is_json_trace, is_xplane, other_kind
from tpugraphs.data.npz import read_npz
from tpugraphs.data.trace_folders import is_log_folder
from tpugraphs.graph.candidates import check_draw, draw_candidates
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.program import Program

_MLIR_BYTECODE = b"ML\xefR"
_MLIR_TEXT = re.compile(r'^[ \t]*(module\b[^\n]*\{|func\.func |"builtin\.module")', re.M)


def load(path: PathLike, *, candidates: int = 1000, seed: int = 0) -> Graph:
    """Read one graph: a layout or tile npz file, a tuning protobuf, or a module of HLO or StableHLO.

    A module holds no configs, so up to `candidates` are drawn from `seed`. Config 0 is then the compiler's default.
    """
    graphs = load_all(path, candidates=candidates, seed=seed)
    if len(graphs) > 1:
        held = f"{len(graphs)} {'kernels' if graphs[0].kind == 'tile' else 'graphs'}"
        raise InputError(f"{path}: it holds {held}; `load_all` reads them, and `tpugraphs convert` splits them")
    return graphs[0]


def load_all(path: PathLike, *, candidates: int = 1000, seed: int = 0) -> list[Graph]:
    """Read every graph in a file. A tile tuning protobuf and a PyTorch/XLA dump can have more than one."""
    file = as_path(path)
    check_draw(candidates, seed)
    with naming(path):
        if file.is_dir() and is_log_folder(file):
            raise InputError("this folder holds a trace of XProf's, which `profile` reads")
        with file.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
        if not head:
            raise InputError("the file is empty")
        if is_xplane(file.name, head):
            raise InputError("this is a trace of XProf's, which `profile` reads")
        if is_json_trace(file.name, head):
            raise InputError("this is a trace in JSON; `profile` reads the *.xplane.pb file that XProf wrote beside it")
        if kind := other_kind(head):
            raise InputError(f"this is {kind}")
        if head.startswith(b"PK\x03\x04") or file.suffix.lower() == ".npz":
            return [read_npz(path)]
        from tpugraphs.data.tuning_protobuf import read_tuning_data

        data, name = file.read_bytes(), graph_name(file)
        if graphs := read_tuning_data(data, name):
            return graphs
        programs = _programs(data, file.name)
        # A training loop dumps the same graph at every step.
        drawn = {program: draw_candidates(name, program, candidates, seed) for program in dict.fromkeys(programs)}
        if len(programs) == 1:
            return [drawn[programs[0]]]
        digits = len(str(len(programs)))
        return [replace(drawn[program], name=f"{name}_{number:0{digits}}") for number, program in enumerate(programs)]


def _programs(data: bytes, file_name: str) -> list[Program]:
    """The modules in a file, in whichever form its content shows."""
    from tpugraphs.data.hlo.module import read_module

    # jax.export's flatbuffer has no mark of its own, but holds bytecode, and starts with a small offset.
    if data.startswith(_MLIR_BYTECODE) or (data[2:4] == b"\0\0" and _MLIR_BYTECODE in data):
        from tpugraphs.xla import stablehlo

        return [(stablehlo.read_bytecode if data.startswith(_MLIR_BYTECODE) else stablehlo.read_exported)(data)]
    # Every protobuf of ours has control characters among its first bytes.
    if not re.search(rb"[\0-\x08\x0e-\x1a]", data[:HEAD_BYTES]):
        return _text_programs(data.decode("utf-8-sig", errors="replace"))
    try:
        return [read_module(data)[1]]
    except InputError:
        if file_name.lower().endswith((".txt", ".hlo", ".mlir")):
            raise InputError("this is not HLO or StableHLO text in UTF-8, nor a whole binary module") from None
        raise


def _text_programs(text: str) -> list[Program]:
    from tpugraphs.data.hlo.module import read_module
    from tpugraphs.data.hlo.text import module_texts

    if _MLIR_TEXT.search(text) and not re.search(r"^\s*HloModule\b", text, re.M):
        from tpugraphs.xla import stablehlo

        blocks = re.findall(r"^## BEGIN_GRAPH\r?\n(.*?)(?=^Graph Hash:|^## END_GRAPH|\Z)", text, re.M | re.S)
        return list(map(functools.cache(stablehlo.read_text), blocks or [text]))
    if not (texts := module_texts(text)):
        raise InputError(
            "this is not HLO or StableHLO text: it has no HloModule, and no module. "
            "Of an XLA dump, use the file whose name ends in before_optimizations.txt"
        )
    from tpugraphs.xla import parse_text

    read = functools.cache(lambda module: read_module(parse_text(module))[1])
    if len(texts) == 1:
        return [read(texts[0])]
    programs = []
    for number, module in enumerate(texts):
        with naming(f"graph {number}"):
            programs.append(read(module))
    return programs


def from_jax(
    function: Callable[..., Any],
    *args: Any,
    candidates: int = 1000,
    seed: int = 0,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    **kwargs: Any,
) -> LayoutGraph:
    """The graph of `function(*args, **kwargs)` on one device, with candidates drawn as `load` does for HLO.

    Arrays may be `jax.ShapeDtypeStruct`s, in any pytrees. Other arguments are static where they have to be, or
    where they are named so. Nothing is run. Only nodes that `xla.apply` can force are configurable.
    """
    from tpugraphs.xla.calls import static_keys
    from tpugraphs.xla.tracing import Traced

    static = static_keys(function, static_argnums, static_argnames)
    return Traced(function, args, kwargs, static).candidates(candidates, seed)
