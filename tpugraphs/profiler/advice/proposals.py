"""What would remove a waste: another config, another size or a rewrite. Each is priced as the profile is."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tpugraphs._base.display import duration
from tpugraphs.graph.graphs import Config
from tpugraphs.graph.layouts import LayoutConfig

# A smaller share of the time is not worth a change, and is well within the model's error.
LEAST_GAIN = 0.01
# It takes more to be worth a larger model, or a bet against the compiler's own layouts.
LEAST_GAIN_OF_A_VENTURE = 0.05


@dataclass(frozen=True)
class Advice:
    """One change, priced alone. `gain` is the share of the time for each `per` that it saves."""

    change: str
    seconds: float  # of one run, after the change
    gain: float
    per: str = "run"  # or, where a size grows, "example", or "unit of work", which is `useful_seconds`
    nodes: tuple[int, ...] = ()  # those that waste most for want of it
    config: Config | None = None
    index: int | None = None  # of `config`, if the graph lists it
    size: int | None = None
    new_size: int | None = None
    for_one_trip: bool = False  # whether `seconds` counts loops of unknown trips once
    is_rewrite: bool = False  # of a known slow pattern, whose lines `change` names
    at_most: bool = False  # whether the rewrite is priced at its best, as its details are the user's to choose
    sources: tuple[str, ...] = ()  # the lines that wrote `nodes`

    @property
    def outcome(self) -> str:
        each = f" per {self.per}" * (self.per != "run")
        whole = "one trip" if self.for_one_trip else "a run"
        most, least = ("up to ", " or more") if self.at_most else ("", "")
        return f"{most}{self.gain:.1%} less time{each}; {whole} takes {duration(self.seconds)}{least}"


class Proposal(NamedTuple):
    advice: Advice
    sets: Mapping[Hashable, Hashable]  # what it would make of each thing that it changes


def consistent(proposals: Iterable[Proposal]) -> list[Advice]:
    """Those that gain enough, the best first, without any that wants of one thing what a better one does not."""
    kept, settled = [], dict[Hashable, Hashable]()
    for advice, sets in sorted(proposals, key=lambda proposal: -proposal.advice.gain):
        if advice.gain >= LEAST_GAIN and all(settled.get(thing, value) == value for thing, value in sets.items()):
            kept.append(advice)
            settled.update(sets)
    return kept


def listed_advice(config: Config, index: int, default: int | None, seconds: float, now: float) -> Advice:
    what = ", the compiler's default" if index == default else "" if isinstance(config, LayoutConfig) else f": {config}"
    return Advice(f"Use config {index}{what}", seconds, 1 - seconds / now, config=config, index=index)
