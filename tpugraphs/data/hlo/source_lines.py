"""Which line of the user's code wrote an instruction, and under which module's name."""

import functools
import re
from typing import Any, NamedTuple

_FRAMEWORKS = "jax|jaxlib|flax|optax|haiku|equinox|keras|chex|jaxtyping|einops|torch|torch_xla|tensorflow"
_LIBRARY_FILE = re.compile(
    rf"-packages/({_FRAMEWORKS})/|(^|/)(flax/(linen|nnx|core)|({_FRAMEWORKS})/_src)/"
    r"|/lib/python3\.\d+/(?!\w+-packages/)|^<frozen "
)
_LONGEST_NAME, _MOST_CLASSES = 1000, 20
_LAYERS_FILE = re.compile(r"(^|/)(flax/nnx|equinox)/nn/")
_JIT = re.compile(rb"jit\(([^()]*)\)+$")
# Older JAX ends a name with the primitive's parameters, in brackets. An op that stands for several lists their names.
_AFTER_THE_NAME = re.compile(r"(?:\[|(/\w+);).*", re.S)
_CHECKPOINTS = ("checkpoint", "remat", "remat2")
_OWN_FILE = re.compile(r"/tpugraphs/xla/\w+\.py$")
# What JAX adds to a name for its own transformations and control flow, and we for each site.
_TRANSFORMATION = re.compile(r"\b(p?jit|pmap|xla_computation)\([^()]*\)|\w+\(|\)")
_CONTROL_FLOW = re.compile(r"(?<![^/])(while/(body|cond|body_pred)|(cond/)?branch_\d+_fun)(?![^/])")
_NOT_A_MODULE = re.compile(
    r"|while|closed_call|checkpoint|remat2?|rematted_computation|shard_map"
    r"|custom_[jv][vj]p_call|tpugraphs_\w+"
)


class _Frame(NamedTuple):
    """What a stack says, from its outermost frame down to one."""

    file: bytes = b""
    line: int = 0
    classes: tuple[bytes, ...] = ()  # of the modules that are being called
    only_function: bytes = b""  # the name of its function, if the stack has no other frame


def resolve_sources(module: Any) -> None:
    """Write into each instruction's metadata the innermost line of its stack that lies in no framework.

    Where there is none, the innermost line stays. Current JAX keeps stacks in tables, numbered from 1.
    """
    frames = [_Frame()]
    for number, frame in enumerate(module.stack.frames, start=1):
        # A frame comes after its caller's.
        outer = frames[frame.parent_id if 0 < frame.parent_id < number else 0]
        frames.append(_within(outer, *_location(module.stack, frame.location_id)))
    callers = {
        callee: op.metadata.op_name
        for computation in module.computations
        for op in computation.instructions
        if op.opcode == b"call"
        for callee in op.called_computation_ids
    }
    for computation in module.computations:
        placed = [op.metadata for op in computation.instructions if 0 < op.metadata.frame_id < len(frames)]
        if not _is_jaxs_own(callers.get(computation.id, b""), {frames[it.frame_id] for it in placed}):
            for metadata in placed:
                found = frames[metadata.frame_id]
                metadata.classes = b"/".join(found.classes)
                if found.file and not is_users(metadata.source_file):
                    metadata.source_file, metadata.source_line = found.file, found.line


def _is_jaxs_own(call_name: bytes, frames: set[_Frame]) -> bool:
    """Within such a function, as `relu`, every stack is the one line that first called it. Each call has its own."""
    called = _JIT.search(call_name)
    return called is not None and len(frames) == 1 and next(iter(frames)).only_function not in (b"", called[1])


def _within(outer: _Frame, file: bytes, line: int, function: bytes) -> _Frame:
    path = file.decode(errors="replace").replace("\\", "/")
    if _OWN_FILE.search(path):
        return _Frame()  # The frames beyond our own tracing are not the program's.
    names, classes = function.split(b"."), outer.classes
    is_module = names[1:][-1:] == [b"__call__"] and (is_users(file) or _LAYERS_FILE.search(path))
    if is_module and names[-2] not in classes:
        classes = (*classes, names[-2])[-_MOST_CLASSES:]
    place = (outer.file, outer.line) if is_users(outer.file) and not is_users(file) else (file, line)
    return _Frame(*place, classes, b"" if outer.file else names[-1])


def inherit_source(metadata: Any, call: Any) -> None:
    """Give an inlined instruction its call's scope and turn, and its line if it has none in the user's code.

    JAX lowers a function once for all its calls, so the names and stacks inside start at that function.
    """
    if call is None:
        return
    metadata.turn = call.turn
    if call.op_name and not metadata.op_name.startswith(call.op_name):
        metadata.op_name = (call.op_name + b"/" + metadata.op_name)[-_LONGEST_NAME:]
    if call.source_file and not is_users(metadata.source_file):
        metadata.source_file, metadata.source_line = call.source_file, call.source_line
        metadata.classes = call.classes


def _location(stack: Any, location_id: int) -> tuple[bytes, int, bytes]:
    """The file, the line and the function."""
    if 0 < location_id <= len(stack.locations):
        location = stack.locations[location_id - 1]
        if 0 < location.file_id <= len(stack.files):
            is_listed = 0 < location.function_id <= len(stack.functions)
            function = stack.functions[location.function_id - 1] if is_listed else b""
            return stack.files[location.file_id - 1], location.line, function
    return b"", 0, b""


@functools.lru_cache(maxsize=1024)
def is_users(file: bytes) -> bool:
    return bool(file) and not _LIBRARY_FILE.search(file.decode(errors="replace").replace("\\", "/"))


def source_of(metadata: Any) -> str:
    """StableHLO text without locations gets those of its own lines, in a file called "-". They are no source."""
    file = metadata.source_file.decode(errors="replace")
    return "" if file in ("", "-") else f"{file}:{metadata.source_line}"


def is_backward(op_name: bytes) -> bool:
    """JAX makes a gradient by transposing a linear program."""
    return b"transpose(" in op_name


def scope_of(op_name: bytes) -> str:
    """The modules and named scopes of an op. A gradient has the scope of what it is the gradient of.

    >>> scope_of(b"jit(step)/transpose(jvp(Net))/while/body/Conv_0/conv_general_dilated")
    'Net/Conv_0'
    >>> scope_of(b"transpose(jvp(Net))/blocks/jvp(Net)/blocks/checkpoint/Conv_0/conv_general_dilated")
    'Net/blocks/Conv_0'
    >>> scope_of(b"jit(f)/cond/branch_1_fun/body/add")
    'body'
    """
    path = _AFTER_THE_NAME.sub(r"\1", op_name.decode(errors="replace")).rpartition("/")[0]
    return _modules(path)


@functools.lru_cache(maxsize=4096)
def _modules(path: str) -> str:
    modules: list[str] = []
    for name in _CONTROL_FLOW.sub("", _TRANSFORMATION.sub("", path)).split("/"):
        if name in _CHECKPOINTS and "transpose(" in path:
            modules = _said_once(modules)
        elif not _NOT_A_MODULE.fullmatch(name) and "->" not in name:
            modules.append(name)
    return "/".join(modules)


def _said_once(modules: list[str]) -> list[str]:
    """The gradient of a checkpoint names the modules around it twice."""
    for count in range(len(modules) // 2, 0, -1):
        if modules[-count:] == modules[-2 * count : -count]:
            return modules[:-count]
    return modules
