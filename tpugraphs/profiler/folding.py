"""One name for a model's repeated layers: `layers_0` to `layers_31` are `layers_*`."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tpugraphs.profiler.costs import grouped
from tpugraphs.profiler.places import Place, Places

_PRODUCTS = ("dot", "convolution", "ragged-dot")
# Two of several that are alike, as a gated unit's `w1` and `w3`, are so by chance.
_FEWEST_REPEATS = 3


@dataclass(frozen=True)
class Folding:
    names: dict[str, str]  # for each scope, and each that encloses one
    repeats: Counter[str]  # how many scopes have each such name

    @classmethod
    def of(cls, *programs: Places) -> Self:
        """One for several programs gives a module the same name in each."""
        matmuls: dict[str, set[Hashable]] = defaultdict(set)
        for number, places in enumerate(programs):
            for place, written in places.written.items():
                for scope in enclosing(place.scope):
                    matmuls[scope].update((number, shape) for opcode, shape in written if opcode in _PRODUCTS)
        names = folded({scope: frozenset(found) for scope, found in matmuls.items()})
        return cls(names, Counter(names.values()))

    def __call__(self, source: str, scope: str) -> Place:
        return Place(source, self.names[scope])


def enclosing(scope: str) -> list[str]:
    """
    >>> enclosing("Net/Block_0"), enclosing("")
    (['Net', 'Net/Block_0'], [])
    """
    return list(itertools.accumulate(scope.split("/"), "{}/{}".format)) if scope else []


def folded(matmuls: Mapping[str, Hashable]) -> dict[str, str]:
    """A name for each scope, from something that is equal for scopes whose products are alike.

    >>> names = folded({"Dense_0": "wide", "Dense_1": "square", "Dense_2": "square", "Dense_3": "square"})
    >>> names["Dense_0"], names["Dense_2"]
    ('Dense_0', 'Dense_*')
    """
    names, parents = {"": ""}, {scope.rpartition("/")[0] for scope in matmuls}
    for _, level in itertools.groupby(sorted(matmuls, key=_depth), key=_depth):
        # Siblings differ only in their numbers. Below a repeated layer, each stands for several scopes.
        families: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for scope in level:
            parent, _, name = scope.rpartition("/")
            families[names[parent], *re.split(r"\d+", name)][name].append(scope)
        for (parent, *_), siblings in families.items():
            are_blocks = not parents.isdisjoint(itertools.chain(*siblings.values()))
            contents = {name: frozenset(map(matmuls.get, scopes)) for name, scopes in siblings.items()}
            for together in _repeated(contents, are_blocks):
                name = "/".join(filter(None, (parent, _common_name(together))))
                names.update((scope, name) for sibling in together for scope in siblings[sibling])
    return names


def _depth(scope: str) -> int:
    return scope.count("/")


def _repeated(contents: Mapping[str, Hashable], are_blocks: bool) -> Iterator[list[str]]:
    """Blocks of layers go together whatever their sizes, as a ResNet's do. Single layers must be alike."""
    all_together = are_blocks and len(contents) >= _FEWEST_REPEATS
    for group in grouped(contents, lambda name: None if all_together else contents[name]).values():
        yield from [group] if len(group) >= min(_FEWEST_REPEATS, len(contents)) else ([name] for name in group)


def _common_name(names: list[str]) -> str:
    """
    >>> _common_name(["conv2d_1", "conv2d_12"])
    'conv2d_*'
    """
    columns = zip(*(re.split(r"(\d+)", name) for name in names), strict=True)
    return "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
