"""An order of a computation's steps that holds little memory, as the compiler looks for one."""

from collections import defaultdict
from collections.abc import Sequence

from tpugraphs.profiler.memory.steps import Computation

# A step that adds less than this share of the largest value adds nothing. No large step then waits for a scalar.
_NEGLIGIBLE = 1e-3


def order_of(computation: Computation, size: Sequence[float]) -> list[int]:
    """Each step is put off until its result is needed, unless it frees as much as it takes, as an update does."""
    steps, schedule = computation.steps, _Schedule(computation, size)
    awaited = {earlier for step in steps.values() for earlier in step.after}
    for node in sorted(steps, key=lambda node: (node in awaited, node)):
        schedule.reach(node)
    return list(schedule.done)


class _Schedule:
    def __init__(self, computation: Computation, size: Sequence[float]) -> None:
        self.done: dict[int, None] = {}
        self._steps, self._size = computation.steps, size
        self._held = {*computation.kept, *computation.donated, *computation.results}
        self._readers: dict[int, set[int]] = defaultdict(set)  # of each value that can be freed: those yet to run
        self._followers: dict[int, list[int]] = defaultdict(list)
        self._waits = {node: len(step.after) for node, step in self._steps.items()}
        self._depth = dict.fromkeys(self._steps, 0)  # the longest chain of steps before each
        for node, step in sorted(self._steps.items()):
            for value in step.reads - self._held:
                self._readers[value].add(node)
            for earlier in step.after:
                self._followers[earlier].append(node)
                self._depth[node] = max(self._depth[node], self._depth[earlier] + 1)
        self._negligible = _NEGLIGIBLE * max((size[value] for value in self._readers), default=0)
        self._run_if_free(sorted(self._steps, reverse=True))

    def reach(self, target: int) -> None:
        """Run a step after all that it waits for, the longest chain first. A circle of steps is run as it is met."""
        stack, opened = [target], set[int]()
        while stack:
            if (node := stack[-1]) in self.done:
                stack.pop()
            elif node in opened:
                self._run_if_free(self._run(stack.pop()))
            else:
                opened.add(node)
                stack += sorted(self._steps[node].after - opened, key=lambda it: (self._depth[it], -it))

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
