"""Multi-output fusion: merging and duplicating a program's loops, to save memory traffic.

A loop joins the kernel that makes one of its inputs, or a sibling kernel that reads the same input. A cheap loop with
several readers is instead recomputed in each of them, if that moves less data than storing its result.
"""

from dataclasses import dataclass, field

from tpugraphs.profiler.timing.rules.registry import Role

# The compiler's own search is bounded too. These limits keep the time linear in the program's size.
_MAX_RECOMPUTED = 32
_MAX_SEARCHED = 32
# Starting a kernel takes about as long as moving this many bytes.
_BYTES_PER_LAUNCH = 500_000
_RECOMPUTABLE = frozenset({Role.ELEMENTWISE, Role.SLICE})
_PASSED_IN_REGISTERS = _RECOMPUTABLE | {Role.MATMUL}


@dataclass(slots=True, eq=False)
class FusedLoop:
    """Some ops that run over the same elements and end in one root. Loops refer to each other by their roots.

    Attributes:
        root: The node that the loop ends in.
        role: That node's `Role`.
        output_bytes: The cost of writing or reading its result, in HBM bytes.
        compute_bytes: The cost of its ops, as the HBM bytes that take as long to move.
        is_stored: Whether some reader needs its result in memory.
        is_maximum: Whether its root is a reduction by `maximum`.
        has_exponential: Whether one of its ops is an exponential.
        reduced_dims_key: A hash of the dimensions that its root reduces, or 0.
        input_bytes: The bytes that it reads of each input value.
        reads_elementwise: For each input value, whether it reads that only element by element.
        readers: The loops that read its result, as an ordered set.
        recomputed: The loops that it computes again for itself.
        host: The first loop of the kernel that it is in. At first that is the loop itself.
    """

    root: int
    role: int
    output_bytes: float
    compute_bytes: float
    is_stored: bool
    is_maximum: bool
    has_exponential: bool
    reduced_dims_key: int
    input_bytes: dict[int, float] = field(default_factory=dict)
    reads_elementwise: dict[int, bool] = field(default_factory=dict)
    readers: dict[int, None] = field(default_factory=dict)
    recomputed: tuple[int, ...] = ()
    host: int = field(init=False)

    def __post_init__(self) -> None:
        self.host = self.root

    def add_input(self, value: int, size: float, is_elementwise: bool, producer: "FusedLoop | None") -> None:
        """Record that this loop reads a value.

        Args:
            value: The node that is read.
            size: The bytes that are read of it.
            is_elementwise: Whether this read goes element by element.
            producer: The loop that makes the value, if one does. This loop becomes one of its readers.
        """
        self.input_bytes[value] = size
        self.reads_elementwise[value] = is_elementwise and self.reads_elementwise.get(value, True)
        if producer:
            producer.readers[self.root] = None


def merge_loops(loops: dict[int, FusedLoop], makers: list[int]) -> list[FusedLoop]:
    """Assign each loop to a kernel, or have its readers recompute it.

    Args:
        loops: The loops by their roots, in program order and with their inputs. They are changed in place.
        makers: For each node, the op that makes its value, or -1 if the value is there from the start.

    Returns:
        The loops that are not recomputed, each with its `host` and `recomputed` set.
    """
    merger = _LoopMerger(loops, makers)
    for loop in list(loops.values()):
        merger.place(loop)
    return list(loops.values())


class _LoopMerger:
    """The state of one greedy pass. It takes the loops in order, so a loop's inputs are placed before its turn."""

    def __init__(self, loops: dict[int, FusedLoop], makers: list[int]) -> None:
        self._loops = loops
        self._makers = makers
        # For each value, the latest kernel that reads it element by element.
        self._last_reader: dict[int, int] = {}

    def place(self, loop: FusedLoop) -> None:
        """Merge a loop into an earlier kernel if it can join one, and then decide whether to recompute it."""
        elementwise_inputs = []
        producers = []
        # The kernel that makes the largest input is tried first, and a sibling that only shares an input last.
        priority: dict[int, tuple[float, float]] = {}
        for value, is_elementwise in loop.reads_elementwise.items():
            if not is_elementwise:
                continue
            elementwise_inputs.append(value)
            if value in self._last_reader:
                priority.setdefault(self._last_reader[value], (0.0, 0.0))
            producer = self._loops.get(value)
            if producer and producer.role in _PASSED_IN_REGISTERS:
                producers.append(producer)
                priority[producer.host] = (producer.output_bytes, self._loops[producer.host].compute_bytes)

        hosts = list(priority)
        if len(hosts) > 1:
            hosts.sort(key=lambda host: (priority[host], host), reverse=True)
        for host in hosts:
            if self._can_join(loop, self._loops[host], producers):
                loop.host = host
                break

        if not loop.is_stored and loop.role in _RECOMPUTABLE and self._is_cheaper_recomputed(loop, producers):
            self._recompute_in_readers(loop)
            return
        for value in elementwise_inputs:
            self._last_reader[value] = loop.host

    def _can_join(self, loop: FusedLoop, host: FusedLoop, producers: list[FusedLoop]) -> bool:
        """Return whether no input of the loop has to wait for the host's kernel to end."""
        if host.is_maximum and loop.has_exponential and loop.reduced_dims_key == host.reduced_dims_key:
            return True  # A softmax's sum is computed in one pass with its maximum.
        pending = list(loop.input_bytes)
        for producer in producers:
            if producer.host == host.root:
                pending.remove(producer.root)  # It is passed in registers.
        # A breadth-first search up through the inputs, as far back as the host.
        visited: set[int] = set()
        for value in pending:
            root = self._makers[value]
            if root >= host.root and root not in visited:
                ancestor = self._loops.get(root)
                if not ancestor or ancestor.host == host.root or len(visited) == _MAX_SEARCHED:
                    return False
                visited.add(root)
                pending += ancestor.input_bytes
        return True

    def _is_cheaper_recomputed(self, loop: FusedLoop, producers: list[FusedLoop]) -> bool:
        """Compare storing the loop's result with recomputing it in each reader, both in HBM bytes."""
        if len(loop.recomputed) + len(loop.input_bytes) > _MAX_RECOMPUTED:
            return False
        readers = len(loop.readers)
        input_bytes = sum(loop.input_bytes.values())
        # What its host passes to this loop alone is neither written nor read, unless the loop is recomputed.
        passed_bytes = sum(
            producer.output_bytes
            for producer in producers
            if producer.host == loop.host and len(producer.readers) == 1 and not producer.is_stored
        )
        launch_bytes = _BYTES_PER_LAUNCH if loop.host == loop.root else 0
        storing = input_bytes - 2 * passed_bytes + (1 + readers) * loop.output_bytes + launch_bytes
        # A matmul recomputes its operand for each tile, which counts as once more.
        matmul_readers = sum(self._loops[reader].role == Role.MATMUL for reader in loop.readers)
        recomputing = readers * input_bytes + (readers - 1 + matmul_readers) * loop.compute_bytes
        return recomputing < storing

    def _recompute_in_readers(self, loop: FusedLoop) -> None:
        """Remove a loop, and give its inputs and its ops to each of its readers."""
        loops = self._loops
        del loops[loop.root]
        for value in loop.input_bytes.keys() & loops.keys():
            loops[value].readers.pop(loop.root, None)
        for root in loop.readers:
            reader = loops[root]
            del reader.input_bytes[loop.root]
            was_elementwise = reader.reads_elementwise.pop(loop.root)
            for value, size in loop.input_bytes.items():
                reader.add_input(value, size, was_elementwise and loop.reads_elementwise[value], loops.get(value))
            reader.recomputed += (loop.root, *loop.recomputed)
            reader.compute_bytes += loop.compute_bytes
            reader.has_exponential |= loop.has_exponential
