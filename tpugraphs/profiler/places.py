"""Where in the user's code each op was written."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.program import Origin, Program

NO_MODULE = "(no module)"
Written = frozenset[tuple[str, Shape]]  # opcodes, with their results' shapes


class Place(NamedTuple):
    source: str = ""
    scope: str = ""

    def __str__(self) -> str:
        """The file's name without its folders, the line, and the scope."""
        return " ".join(filter(None, (re.split(r"[/\\]", self.source)[-1], self.scope))) or "(no source)"


@dataclass(frozen=True)
class Places:
    program: Program

    @cached_property
    def of_node(self) -> list[Place]:
        """An op that no line wrote, such as an argument, has the place of its first reader."""
        if not (origins := self.program.origins):
            return [Place()] * len(self.program)
        places = list(map(Place, (origin.source for origin in origins), _scopes(origins)))
        for place, reader in zip(places[::-1], reversed(origins), strict=True):
            for operand in reader.operands if reader.source else ():
                if not origins[operand].source:
                    places[operand] = place
        return places

    def sources(self, nodes: Iterable[int]) -> tuple[str, ...]:
        """The lines that wrote these nodes, each once."""
        return tuple(dict.fromkeys(filter(None, (self.of_node[node].source for node in nodes))))

    @cached_property
    def written(self) -> dict[Place, Written]:
        """What each place computes, before any gradient. Unlike its kernels, that does not depend on its neighbours."""
        ops: dict[Place, set[tuple[str, Shape]]] = defaultdict(set)
        for place, origin in zip(self.of_node, self.program.origins or (), strict=False):
            ops[place].update([(origin.opcode, origin.details.shape)] * bool(origin.source and not origin.is_backward))
        return {place: frozenset(found) for place, found in ops.items()}


def _scopes(origins: tuple[Origin, ...]) -> list[str]:
    """Flax's NNX and Equinox leave the user's modules out of an op's name. There the classes stand for them."""
    scopes, classes = [origin.scope for origin in origins], [origin.classes for origin in origins]
    if 2 * sum(map(bool, scopes)) >= sum(map(bool, classes)):
        return scopes
    whole = _completed(set(classes))
    return ["/".join(filter(None, (whole[ours], scope))) for ours, scope in zip(classes, scopes, strict=True)]


def _completed(paths: set[str]) -> dict[str, str]:
    """A stack that starts within a checkpoint or a loop lacks the outer classes. Others may show them.

    >>> _completed({"Net/Block", "Block/Linear"})["Block/Linear"]
    'Net/Block/Linear'
    """
    callers = defaultdict(set)
    for names in (path.split("/") for path in paths):
        for depth in range(1, len(names)):
            callers[names[depth]].add("/".join(names[:depth]))
    whole = {}
    for path in paths:
        known = callers[path.partition("/")[0]]
        longest = max(known, key=len, default="")
        is_certain = longest and all(f"/{longest}".endswith(f"/{other}") for other in known)
        whole[path] = f"{longest}/{path}" if is_certain else path
    return whole
