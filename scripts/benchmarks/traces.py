"""Reading generated traces of 500 MB, each of another make-up, against protobuf's own parse of the whole file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from scripts.benchmarks.measure import fresh_process
from scripts.simulate import traces
from scripts.simulate.traces import Op, Run
from tpugraphs.data.hlo import schema

_BYTES = 500e6
_READ = "import sys; from tpugraphs.profiler.traces.recordings import read_recording; read_recording(sys.argv[1])"
# In pieces of 20 MB, so that it fits in any machine's memory.
_PARSE = (
    "import sys; from pathlib import Path; from tpugraphs.data.hlo import schema\n"
    "data = Path(sys.argv[1]).read_bytes()\n"
    "for _ in range(int(sys.argv[2])): schema.parse('XSpace', data)"
)
_PIECES = 25


def _chain(ops: int, constant_bytes: int = 0) -> bytes:
    steps = [Op(f"op.{number + 1}", "negate", (f"op.{number}",)) for number in range(ops)]
    proto = schema.parse("Hlo", traces.module(main=[Op("op.0", "constant"), *steps]))
    proto.module.computations[0].instructions[0].literal.u8s = bytes(constant_bytes)
    return proto.SerializeToString()


def _device(size: float, ops: int = 1000, number: int = 0, device_clock: bool = True, name: str = "") -> bytes:
    """One plane of about this size. Its events repeat at the same times, which makes them no easier to read."""
    run = Run([(f"op.{number + 1}", 1.5) for number in range(ops)])
    plane = traces.device([run] * (10_000 // ops), number, device_clock=device_clock)
    plane.name = name.encode() or plane.name
    repeats = max(round(size / sum(line.ByteSize() for line in plane.lines)), 1)
    lines = []
    for line in plane.lines:
        head = type(line)(name=line.name)
        events = type(line)(events=line.events)
        lines.append(_field(3, head.SerializeToString() + events.SerializeToString() * repeats))
    del plane.lines[:]
    head = type(plane)(name=plane.name).SerializeToString()
    return _field(1, b"".join([head, *lines, plane.SerializeToString()]))


def _field(number: int, content: bytes) -> bytes:
    size = schema.message_class("XEvent")(metadata_id=len(content)).SerializeToString()[1:]
    return bytes([number << 3 | 2]) + size + content


def _programs(count: int = 1, ops: int = 1000, constant_bytes: int = 0) -> bytes:
    return traces.trace(traces.programs(dict.fromkeys(range(7, 7 + count), _chain(ops, constant_bytes))))


_MAKE_UPS: dict[str, Callable[[float], list[bytes]]] = {
    "ops on one device": lambda size: [_device(size), _programs()],
    "the same, without stats": lambda size: [_device(size, device_clock=False), _programs()],
    "runs of one op": lambda size: [_device(size, ops=1, device_clock=False), _programs()],
    "ops on 8 devices": lambda size: [*(_device(size / 8, number=number) for number in range(8)), _programs()],
    "the host's events": lambda size: [_device(0), _programs(), _device(size, name="/host:CPU")],
    "programs of 50,000 ops": lambda size: [_device(0), _programs(int(size / len(_chain(50_000))) + 1, 50_000)],
    "one program's constants": lambda size: [_device(0), _programs(constant_bytes=int(size))],
}


def run(folder: Path, scale: float) -> Iterator[str]:
    """Yield the lines of a table of the time and memory to read each kind of trace.

    Args:
        folder: Where the trace is written while it is timed.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    yield "| mostly | MB | seconds to read | / protobuf's parse | peak memory / size |"
    yield "|---|---|---|---|---|"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "generated.xplane.pb"
    for name, planes in _MAKE_UPS.items():
        file.write_bytes(b"".join(planes(scale * _BYTES / _PIECES)))
        parsing = fresh_process("-c", _PARSE, file, _PIECES).processor_seconds
        size = file.write_bytes(b"".join(planes(scale * _BYTES))) / 1e6
        read = fresh_process("-c", _READ, file)
        ratios = read.processor_seconds / parsing, read.peak_mb / size
        yield f"| {name} | {size:.0f} | {read.processor_seconds:.1f} | {ratios[0]:.1f} | {ratios[1]:.1f} |"
    file.unlink()
    yield ""
