"""Orders in which a computation's steps can run. The compiler tries a few, and keeps the one that holds least."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tpugraphs.timing.steps import Computation

# A step that adds less than this share of the largest value adds nothing. No large step then waits for a scalar.
_NEGLIGIBLE = 1e-3


def orders_of(computation: Computation, size: Sequence[float]) -> Iterator[list[int]]:
    """As it is written, and with each step put off until its result is needed.

    In both, what is made from nothing, such as a mask or zeros, waits for its first reader.
    """
    steps = computation.steps
    awaited = {earlier for step in steps.values() for earlier in step.after}
    for put_off in ({node for node in awaited if not steps[node].reads}, awaited):
        schedule = _Schedule(computation, size)
        for node in (*sorted(steps.keys() - put_off), *put_off):
            schedule.reach(node)
        yield list(schedule.done)


class _Schedule:
    """Runs steps on demand, and at once any that is ready and frees as much as it takes, such as a weight's update."""

    def __init__(self, computation: Computation, size: Sequence[float]) -> None:
        self.done: dict[int, None] = {}
        self._steps, self._size = computation.steps, size
        self._held = {*computation.kept, *computation.donated, *computation.results}
        self._readers: dict[int, set[int]] = defaultdict(set)  # of each value that can be freed: those yet to run
        self._followers: dict[int, list[int]] = defaultdict(list)
        self._waits = {node: len(step.after) for node, step in self._steps.items()}
        for node, step in self._steps.items():
            for value in step.reads - self._held:
                self._readers[value].add(node)
            for earlier in step.after:
                self._followers[earlier].append(node)
        self._negligible = _NEGLIGIBLE * max((size[value] for value in self._readers), default=0)
        self._run_if_free(sorted(self._steps, reverse=True))

    def reach(self, target: int) -> None:
        """Run a step after all that it waits for. Steps that wait for each other run as they are met."""
        stack, opened = [target], set[int]()
        while stack:
            if (node := stack[-1]) in self.done:
                stack.pop()
            elif node in opened:
                self._run_if_free(self._run(stack.pop()))
            else:
                opened.add(node)
                stack += sorted(self._steps[node].after - opened, reverse=True)

    def _run_if_free(self, nodes: list[int]) -> None:
        while nodes:
            if (node := nodes.pop()) not in self.done and not self._waits[node] and self._is_free(node):
                nodes += self._run(node)

    def _run(self, node: int) -> list[int]:
        """Gives the steps that wait for one less, or are now a value's last reader."""
        self.done[node] = None
        changed = list(self._followers[node])
        for follower in changed:
            self._waits[follower] -= 1
        for value in self._steps[node].reads - self._held:
            self._readers[value].remove(node)
            if len(self._readers[value]) == 1:
                changed += self._readers[value]
        return changed

    def _is_free(self, node: int) -> bool:
        step = self._steps[node]
        freed = sum(self._size[value] for value in step.reads if len(self._readers[value]) == 1)
        return sum(self._size[value] for value in step.writes if value not in self._held) <= freed + self._negligible
