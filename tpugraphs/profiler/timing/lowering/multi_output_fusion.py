"""Repeating and joining the loops of a program, to save trips through memory."""

from tpugraphs.profiler.timing.counts import Role

# The compiler's own search is bounded too. These keep the time in step with the program's size.
_MOST_REPEATED, _MOST_SEARCHED = 32, 32
# Starting a kernel takes about as long as moving this much.
_BYTES_A_LAUNCH = 500_000
_REPEATED = frozenset({Role.MAP, Role.SLICE})
_PASSED_IN_REGISTERS = _REPEATED | {Role.PRODUCT}


class Loop:
    """Some ops that run over the same elements, and end in one. Loops name each other by that root."""

    __slots__ = (
        "bytes", "has_exponential", "host", "in_step", "inputs", "is_maximum", "is_stored", "readers", "reduced",
        "repeats", "role", "root", "work",
    )  # fmt: skip

    def __init__(
        self,
        root: int,
        role: int,
        size: float,
        work: float,
        is_stored: bool,
        is_maximum: bool,
        has_exponential: bool,
        reduced: int,
    ) -> None:
        self.root, self.role, self.bytes = root, role, size
        self.work = work  # of its ops, as the bytes that take as long
        self.is_stored = is_stored  # whether a reader needs its result in memory
        self.is_maximum, self.has_exponential = is_maximum, has_exponential
        self.reduced = reduced  # a key of the dimensions that it reduces, or 0
        self.inputs: dict[int, float] = {}  # the bytes that it reads of each value
        self.in_step: dict[int, bool] = {}  # for each, whether it reads it element by element
        self.readers: dict[int, None] = {}
        self.repeats: tuple[int, ...] = ()  # the loops that it computes anew
        self.host = root  # the first loop of its kernel

    def read(self, value: int, size: float, in_step: bool, maker: "Loop | None") -> None:
        self.inputs[value], self.in_step[value] = size, in_step and self.in_step.get(value, True)
        if maker:
            maker.readers[self.root] = None


class Grouping:
    """Takes the loops in order, so that all that one reads is settled when its turn comes."""

    def __init__(self, loops: dict[int, Loop], makers: list[int]) -> None:
        """`makers` has the op that each value comes from, or -1 where it is there from the start."""
        self.loops, self._makers = loops, makers
        self._last_reader: dict[int, int] = {}  # of each value: the kernel that read it element by element

    def place(self, loop: Loop) -> None:
        """It joins the kernel that makes an input element by element, the largest first, or else one that reads one."""
        loops, last_reader, stepped, passing = self.loops, self._last_reader, [], []
        claims: dict[int, tuple[float, float]] = {}
        for value, in_step in loop.in_step.items():
            if in_step:
                stepped.append(value)
                if value in last_reader:
                    claims.setdefault(last_reader[value], (0.0, 0.0))
                if (maker := loops.get(value)) and maker.role in _PASSED_IN_REGISTERS:
                    passing.append(maker)
                    claims[maker.host] = maker.bytes, loops[maker.host].work
        for host in sorted(claims, key=lambda host: (claims[host], host), reverse=True) if len(claims) > 1 else claims:
            if self._can_join(loop, loops[host], passing):
                loop.host = host
                break
        if not loop.is_stored and loop.role in _REPEATED and self._is_better_repeated(loop, passing):
            self._repeat(loop)
            return
        for value in stepped:
            last_reader[value] = loop.host

    def _can_join(self, loop: Loop, host: Loop, passing: list[Loop]) -> bool:
        """Not if an input is only there once the host has ended. But a softmax's sum is taken with its maximum."""
        if host.is_maximum and loop.has_exponential and loop.reduced == host.reduced:
            return True
        waiting = list(loop.inputs)
        seen: set[int] = set()
        for maker in passing:
            if maker.host == host.root:
                waiting.remove(maker.root)
        for value in waiting:
            if (root := self._makers[value]) >= host.root and root not in seen:
                earlier = self.loops.get(root)
                if not earlier or earlier.host == host.root or len(seen) == _MOST_SEARCHED:
                    return False
                seen.add(root)
                waiting += earlier.inputs
        return True

    def _is_better_repeated(self, loop: Loop, passing: list[Loop]) -> bool:
        """What its host would pass to it alone is never stored, unless it is repeated. A product repeats it by tile."""
        readers, read, product = len(loop.readers), sum(loop.inputs.values()), Role.PRODUCT
        saved = sum(it.bytes for it in passing if it.host == loop.host and len(it.readers) == 1 and not it.is_stored)
        storing = read - 2 * saved + (1 + readers) * loop.bytes + _BYTES_A_LAUNCH * (loop.host == loop.root)
        repeats = readers - 1 + sum(self.loops[reader].role == product for reader in loop.readers)
        return len(loop.repeats) + len(loop.inputs) <= _MOST_REPEATED and readers * read + repeats * loop.work < storing

    def _repeat(self, loop: Loop) -> None:
        del self.loops[loop.root]
        for value in loop.inputs.keys() & self.loops.keys():
            self.loops[value].readers.pop(loop.root, None)
        for reader in map(self.loops.__getitem__, loop.readers):
            del reader.inputs[loop.root]
            in_step = reader.in_step.pop(loop.root)
            for value, size in loop.inputs.items():
                reader.read(value, size, in_step and loop.in_step[value], self.loops.get(value))
            reader.repeats += (loop.root, *loop.repeats)
            reader.work += loop.work
            reader.has_exponential |= loop.has_exponential
