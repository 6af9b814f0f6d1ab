"""Compiled modules and traces of XProf's, made up without JAX. Times are in microseconds."""

from typing import NamedTuple

from tpugraphs.data.hlo.schema import message_class

_BF16 = 16
_PICOSECONDS = 10**6
_STATS = {"device_type_string": 1, "program_id": 2, "device_offset_ps": 3, "device_duration_ps": 4, "Hlo Proto": 5}


class Op(NamedTuple):
    name: str
    opcode: str
    operands: tuple[str, ...] = ()
    shape: tuple[int, ...] = (1024, 1024)
    calls: tuple[str, ...] = ()
    memory_space: int = 0


def module(**computations):
    """Build a binary HloProto.

    Args:
        **computations: Lists of `Op`s, by name. The last op of each is its root, and the last list is the entry.
    """
    proto = message_class("Hlo")()
    ids = {}
    for name, ops in computations.items():
        computation = proto.module.computations.add(name=name.encode(), id=len(proto.module.computations) + 1)
        for number, op in enumerate(ops):
            added = computation.instructions.add(name=op.name.encode(), opcode=op.opcode.encode(), id=len(ids) + 1)
            added.operand_ids[:] = [ids[operand] for operand in op.operands]
            added.called_computation_ids[:] = [ids[callee] for callee in op.calls]
            added.shape.element_type = _BF16
            added.shape.dimensions[:] = op.shape
            added.shape.layout.minor_to_major[:] = reversed(range(len(op.shape)))
            added.shape.layout.tiles.add(dimensions=[8, 128])
            added.shape.layout.memory_space = op.memory_space
            added.parameter_number = number if op.opcode == "parameter" else 0
            if op.opcode == "dot":
                added.dot.left_contracting[:] = [1]
                added.dot.right_contracting[:] = [0]
            ids[op.name] = added.id
            computation.root_id = added.id
        ids[name] = computation.id
        proto.module.entry_computation_id = computation.id
    return proto.SerializeToString()


def product(size):
    """Build a binary HloProto of a matmul, and then a pass over its result.

    Args:
        size: The side of the square matrices.
    """
    square = size, size
    steps = [Op("product", "dot", ("x", "x"), square), Op("negated", "negate", ("product",), square)]
    return module(main=[Op("x", "parameter", (), square), *steps])


class Run(NamedTuple):
    """`ops` has a name and a time for each, and after those any ops within it. They follow one another."""

    ops: list
    program: str = "jit_step"
    id: int = 7
    start: float = 0.0  # before the first op
    is_listed: bool = True  # on the line of runs


def device(runs, number=0, kind="TPU v5 Lite", device_clock=True):
    """Build a device's plane.

    Args:
        runs: Its `Run`s, which are placed 10 microseconds apart.
        number: The device's number.
        kind: The device's type, as XProf names it.
        device_clock: Whether ops also have their times by the device's clock, as stats.
    """
    plane = _plane(f"/device:TPU:{number}")
    labels = {}
    plane.stats.add(metadata_id=_STATS["device_type_string"], str_value=kind.encode())
    of_runs, of_ops = (plane.lines.add(name=name) for name in (b"XLA Modules", b"XLA Ops"))

    def event(line, name, run, start, duration):
        if (name, run.id) not in labels:
            labels[name, run.id] = len(labels) + 1
            label = plane.event_metadata.add(key=len(labels)).value
            label.name = name.encode()
            if line is of_ops:
                label.name = f"%{name} = bf16[] {name.partition('.')[0]}()".encode()
                label.display_name = name.encode()
                label.stats.add(metadata_id=_STATS["program_id"], uint64_value=run.id)
        start = round(start * _PICOSECONDS)
        duration = round(duration * _PICOSECONDS)
        added = line.events.add(metadata_id=labels[name, run.id], offset_ps=start, duration_ps=duration)
        if device_clock and line is of_ops:
            added.stats.add(metadata_id=_STATS["device_offset_ps"], uint64_value=start)
            added.stats.add(metadata_id=_STATS["device_duration_ps"], uint64_value=duration)

    def add(ops, run, now):
        for name, duration, *inner in ops:
            event(of_ops, name, run, now, duration)
            add(inner, run, now)
            now += duration
        return now

    now = 0.0
    for run in runs:
        end = add(run.ops, run, now + run.start)
        if run.is_listed:
            event(of_runs, f"{run.program}({run.id})", run, now, end - now)
        now = end + 10
    return plane


def programs(modules):
    """Build the plane that holds the compiled programs.

    Args:
        modules: Binary HloProtos, by program id.
    """
    plane = _plane("/host:metadata")
    for number, proto in modules.items():
        signed = number - 2**64 if number >= 2**63 else number
        plane.event_metadata.add(key=signed).value.stats.add(metadata_id=_STATS["Hlo Proto"], bytes_value=proto)
    return plane


def trace(*planes):
    """Serialize a trace, as in an .xplane.pb file.

    Args:
        *planes: From `device` and `programs`.
    """
    return message_class("XSpace")(planes=planes).SerializeToString()


def _plane(name):
    plane = message_class("XPlane")(name=name.encode())
    for stat, key in _STATS.items():
        plane.stat_metadata.add(key=key).value.name = stat.encode()
    return plane
