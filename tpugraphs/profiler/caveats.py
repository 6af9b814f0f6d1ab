"""What must be said beside an estimate of a program's time."""

from tpugraphs._base.display import byte_count, duration, some_names
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.profiler.memory.peak import Memory
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.lowering.kernels import Kernels
from tpugraphs.profiler.traces.recordings import Recording

_COLLECTIVES = opcode_mask("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
_AN_ESTIMATE = "This is an estimate for one device, not a measurement."
_A_TRACE = "Measured times are those of the trace's first device, and all else is estimated."
_LEAST_IDLE = 0.02
# The most that XLA was seen to hold on a CPU, over the estimate.
_PEAK_ERROR = 2
# The largest group whose collectives were measured.
_MEASURED_DEVICES = 4


def program_caveats(graph: Graph, estimate: Estimate, is_measured: bool = False) -> list[str]:
    notes = _loop_notes(graph)
    kernels = estimate.kernels
    if unknown := kernels.unknown:
        hint = " A Pallas kernel's `cost_estimate` gives it one." * ("tpu_custom_call" in unknown)
        hint += " Such a `copy-done` waits for a transfer to or from the host's memory." * ("copy-done" in unknown)
        named = "; ".join(f"{name} ({_named(nodes)})" for name, nodes in unknown.items())
        notes.append(f"Of these ops only the memory traffic counts, as their cost cannot be known: {named}.{hint}")
    if (
        kernels.dataflow.is_compiled
        and not is_measured
        and not any(details.tile for details in kernels.dataflow.details)
    ):
        notes.append("It is not compiled for a TPU, whose kernels can be far faster. Profile it from before compiling.")
    if estimate.times.links.any():
        devices = [it.devices for it in graph.program.exchanges] + [it.devices for it in kernels.dataflow.details]
        unmeasured = f" No group of over {_MEASURED_DEVICES} devices was measured." * (max(devices) > _MEASURED_DEVICES)
        notes.append(f"Sizes are one device's. Collectives are taken to run within one slice.{unmeasured}")
    return [*notes, f"{_A_TRACE if is_measured else _AN_ESTIMATE} {estimate.chip.basis}"]


def trace_notes(recording: Recording) -> list[str]:
    idle = recording.program.seconds - sum(recording.op_seconds.values())
    is_large = recording.op_seconds and idle > _LEAST_IDLE * recording.program.seconds
    note = f"No op runs in {duration(idle)} of a run, as when it waits to start, so no row has that time."
    return recording.notes + [note] * bool(is_large)


def kernel_caveats(target: Target) -> list[str]:
    rests = "." if target == V3 else f": {target.name} rests on its published peak rates alone."
    return [f"{_AN_ESTIMATE} Tiles are checked against hardware only on v3{rests}"]


def memory_notes(memory: Memory, kernels: Kernels) -> list[str]:
    hardware = kernels.shapes.hardware
    room = f"the {byte_count(hardware.memory_bytes)} of a {hardware.name} device"
    if memory.peak <= hardware.memory_bytes:
        highest = memory.least + _PEAK_ERROR * (memory.peak - memory.least)
        is_close = highest > hardware.memory_bytes and not kernels.dataflow.is_compiled
        return [f"It may not fit in {room}, as the compiler can store twice as much between kernels."] * is_close
    if memory.least > hardware.memory_bytes:
        return [f"It does not fit in {room}: its arguments and results alone take {byte_count(memory.least)}."]
    held = f"As written it does not fit in {room}: it holds about {byte_count(memory.peak)} at once."
    if (data := memory.unpadded_peak(kernels)) <= hardware.memory_bytes:
        return [f"{held} Only {byte_count(data)} is not padding, so it may run if the compiler packs it more tightly."]
    return [
        f"{held} It runs only if the compiler computes some tensors twice, which takes longer. A smaller batch holds "
        "less, and so does a gradient with `jax.checkpoint` around the layers that hold most at the peak."
    ]


def _named(nodes: list[int]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {some_names(nodes)}"


def is_sharded(program: Program) -> bool:
    return bool(program.devices > 1 or _COLLECTIVES[program.node_opcode].any())


def _loop_notes(graph: Graph) -> list[str]:
    unknown = graph.program.unknown_loops
    return [f"Each loop of unknown trips counts once ({_named(unknown)}); `trips` or --trips gives them."] * bool(
        unknown
    )
