"""The notes of a profile: what its estimate assumes or omits, and whether the program fits in HBM."""

from tpugraphs._base.display import format_bytes, format_duration, format_list
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph.graphs import Graph
from tpugraphs.profiler.memory.peak import Memory
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.lowering.kernels import Kernels
from tpugraphs.profiler.traces.recordings import Recording

_ESTIMATE_NOTE = "This is an estimate for one device, not a measurement."
_TRACE_NOTE = "Measured times are those of the trace's first device, and all else is estimated."
# The fraction of a measured run that must be idle to get a note.
_MIN_IDLE_FRACTION = 0.02
# The most that XLA was seen to store between kernels on a CPU, as a multiple of the estimate.
_MAX_PEAK_ERROR = 2
# The largest group of devices whose collectives were measured.
_MAX_MEASURED_DEVICES = 4


def estimate_notes(graph: Graph, estimate: Estimate, is_measured: bool) -> list[str]:
    """Return the notes on what the timing model assumes about a program.

    Args:
        graph: The profiled graph.
        estimate: The timing model's estimate of it.
        is_measured: Whether the profile also has times from a trace.

    Returns:
        The notes. The last says how accurate the chip's rates are.
    """
    notes = []
    kernels = estimate.kernels
    if graph.program.unknown_loops:
        loops = _name_nodes(graph.program.unknown_loops)
        notes.append(f"Each loop of unknown trip count counts once ({loops}); `trips` or --trips sets the count.")
    if kernels.unknown:
        notes.append(_unknown_cost_note(kernels.unknown))
    if kernels.dataflow.is_compiled and not is_measured and not _has_tpu_tiles(kernels):
        notes.append("It is not compiled for a TPU, whose kernels can be far faster. Profile it from before compiling.")
    if estimate.times.links.any():
        notes.append(_collectives_note(graph, kernels))
    notes.append(f"{_TRACE_NOTE if is_measured else _ESTIMATE_NOTE} {estimate.chip.basis}")
    return notes


def trace_notes(recording: Recording) -> list[str]:
    """Return the notes on a trace's measured times.

    Args:
        recording: What the trace measured of the profiled program.

    Returns:
        The recording's notes, and one on the time in which no op runs, if that is significant.
    """
    notes = list(recording.notes)
    idle_seconds = recording.program.seconds - sum(recording.op_seconds.values())
    if recording.op_seconds and idle_seconds > _MIN_IDLE_FRACTION * recording.program.seconds:
        notes.append(
            f"No op runs in {format_duration(idle_seconds)} of a run, as when it waits to start, "
            "so no row has that time."
        )
    return notes


def tile_accuracy_note(target: Target) -> str:
    """Return the note on how accurate the profile of a tile graph is.

    Args:
        target: The chip that the kernel was priced for.

    Returns:
        One note.
    """
    note = f"{_ESTIMATE_NOTE} Tiles are checked against hardware only on v3"
    if target == V3:
        return f"{note}."
    return f"{note}: {target.name} rests on its published peak rates alone."


def memory_notes(memory: Memory, kernels: Kernels) -> list[str]:
    """Return a warning if a program does not fit in HBM, or may not.

    Args:
        memory: The program's estimated use of HBM.
        kernels: Its kernels, which know the chip and the tensors' sizes without padding.

    Returns:
        One note, or none if the program fits with room to spare.
    """
    hardware = kernels.shapes.hardware
    capacity = hardware.hbm_capacity_bytes
    hbm = f"the {format_bytes(capacity)} of HBM of a {hardware.name} device"
    if memory.peak <= capacity:
        worst_peak = memory.lower_bound + _MAX_PEAK_ERROR * (memory.peak - memory.lower_bound)
        if worst_peak > capacity and not kernels.dataflow.is_compiled:
            return [f"It may not fit in {hbm}, as the compiler can store twice as much between kernels."]
        return []
    if memory.lower_bound > capacity:
        return [f"It does not fit in {hbm}: its arguments and results alone take {format_bytes(memory.lower_bound)}."]

    problem = f"As written it does not fit in {hbm}: it holds about {format_bytes(memory.peak)} at once."
    data_bytes = memory.unpadded_peak(kernels)
    if data_bytes <= capacity:
        outlook = (
            f"Only {format_bytes(data_bytes)} is not padding, so it may run if the compiler packs it more tightly."
        )
    else:
        outlook = (
            "It runs only if the compiler computes some tensors twice, which takes longer. A smaller batch holds "
            "less, and so does a gradient with `jax.checkpoint` around the layers that hold most at the peak."
        )
    return [f"{problem} {outlook}"]


def _unknown_cost_note(nodes_by_op: dict[str, list[int]]) -> str:
    ops = "; ".join(f"{op} ({_name_nodes(nodes)})" for op, nodes in nodes_by_op.items())
    note = f"Of these ops only the HBM traffic counts, as their cost cannot be known: {ops}."
    if "tpu_custom_call" in nodes_by_op:
        note += " A Pallas kernel's `cost_estimate` gives it one."
    if "copy-done" in nodes_by_op:
        note += " Such a `copy-done` waits for a transfer to or from the host's memory."
    return note


def _has_tpu_tiles(kernels: Kernels) -> bool:
    """Return whether any tensor has a tiled layout, which shows that a module was compiled for a TPU."""
    return any(details.tile for details in kernels.dataflow.details)


def _collectives_note(graph: Graph, kernels: Kernels) -> str:
    group_sizes = [collective.devices for collective in graph.program.implied_collectives]
    group_sizes += [details.devices for details in kernels.dataflow.details]
    note = "Sizes are one device's. Collectives are taken to run over the ICI, within one slice."
    if max(group_sizes) > _MAX_MEASURED_DEVICES:
        note += f" No group of over {_MAX_MEASURED_DEVICES} devices was measured."
    return note


def _name_nodes(nodes: list[int]) -> str:
    return f"{'nodes' if len(nodes) > 1 else 'node'} {format_list(nodes)}"
