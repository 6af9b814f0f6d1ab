"""The comparison of two profiles: what got faster or slower, by module, by source line and by opcode."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from typing_extensions import override

from tpugraphs._base.display import Table, TableDisplay, format_bytes, format_duration, format_flops, format_list
from tpugraphs.profiler.folding import LayerFolding
from tpugraphs.profiler.line_matching import match_lines
from tpugraphs.profiler.profile_data import ProfileData
from tpugraphs.profiler.rows import Cost, group_by, location_of
from tpugraphs.profiler.source_map import CodeLocation
from tpugraphs.profiler.tables import NO_MODULE, truncation_suffix

_Key = TypeVar("_Key", bound=Hashable)
# A line's location before and after an edit. It is None in the version that lacks the line.
_LinePair = tuple[CodeLocation | None, CodeLocation | None]

# Sums of the same times in another order differ by less than this fraction.
_TOLERANCE = 1e-9
# A table omits changes that are smaller than this fraction of its largest.
_MIN_SHOWN_FRACTION = 0.001


class Change(NamedTuple):
    """The time of a module, a source line or an opcode, before and after an edit.

    Attributes:
        name: The module, line or opcode. A line may be marked as "(new)", "(gone)" or "(was file:line)".
        before: Its seconds in one run of the earlier program, or 0 if that lacks it.
        after: Its seconds in one run of the later program, or 0 if that lacks it.
    """

    name: str
    before: float
    after: float

    @property
    def difference(self) -> float:
        """The change in seconds. It is negative where the program got faster."""
        return self.after - self.before


@dataclass(frozen=True, repr=False)
class Changes(TableDisplay):
    """What changed from one profile to another, as `Profile.against` returns. Print it for the tables.

    The lists `scopes`, `lines` and `opcodes` hold only what changed, the largest change first. Two traces are compared
    by their measured times, and any other pair by their estimates.

    Attributes:
        before: The profile of the earlier program.
        after: The profile of the later program.
    """

    before: ProfileData
    after: ProfileData

    @property
    def is_measured(self) -> bool:
        """Whether both profiles are of traces, so that measured times are compared."""
        return bool(self.before.program and self.after.program)

    @property
    def total(self) -> Change:
        """The `Change` in the time of a whole run."""
        if self.is_measured:
            return Change("time", self.before.known_seconds, self.after.known_seconds)
        return Change("time", self.before.seconds, self.after.seconds)

    @property
    def difference(self) -> float:
        """The change in the time of a run, in seconds. It is negative if the program got faster."""
        return self.total.difference

    @cached_property
    def scopes(self) -> list[Change]:
        """A `Change` for each module, with repeated layers together. Empty unless both programs have source lines."""
        if not self._has_lines:
            return []

        def scope(op: Cost) -> str:
            return self._folding.names[op.scope]

        return self._compare(scope, scope, lambda name: name or NO_MODULE)

    @cached_property
    def lines(self) -> list[Change]:
        """A `Change` for each source line, even one that the edit moved. Empty unless both programs have lines."""
        if not self._has_lines:
            return []
        old_to_new = match_lines(self.before.source_map, self.after.source_map, self._folding)
        new_to_old = {new: old for old, new in old_to_new.items()}

        def old_key(op: Cost) -> _LinePair:
            old = self._folding.fold(location_of(op))
            return old, old_to_new.get(old)

        def new_key(op: Cost) -> _LinePair:
            new = self._folding.fold(location_of(op))
            return new_to_old.get(new), new

        return self._compare(old_key, new_key, _line_name)

    @cached_property
    def opcodes(self) -> list[Change]:
        """A `Change` for each opcode."""
        return self._compare(lambda op: op.op, lambda op: op.op, str)

    def to_dict(self) -> dict[str, Any]:
        """Return both profiles' totals, `is_measured`, `difference` and the three lists, as values for JSON."""
        return {
            "before": self.before.summary(),
            "after": self.after.summary(),
            "is_measured": self.is_measured,
            "difference": self.difference,
            "scopes": list(map(_change_to_dict, self.scopes)),
            "lines": list(map(_change_to_dict, self.lines)),
            "opcodes": list(map(_change_to_dict, self.opcodes)),
        }

    @cached_property
    def _folding(self) -> LayerFolding:
        return LayerFolding.of(self.before.source_map, self.after.source_map)

    @property
    def _has_lines(self) -> bool:
        return bool(self.before.lines and self.after.lines)

    def _is_beyond_rounding(self, change: Change) -> bool:
        return abs(change.difference) > _TOLERANCE * self.total.before

    def _compare(
        self, old_key: Callable[[Cost], _Key], new_key: Callable[[Cost], _Key], name_of: Callable[[_Key], str]
    ) -> list[Change]:
        """Return the changes in the time of the ops that share a key, largest first."""
        before = self._seconds_by(self.before, old_key)
        after = self._seconds_by(self.after, new_key)
        changes = (Change(name_of(key), before.get(key, 0.0), after.get(key, 0.0)) for key in before | after)
        return sorted(filter(self._is_beyond_rounding, changes), key=lambda change: -abs(change.difference))

    def _seconds_by(self, profile: ProfileData, key: Callable[[Cost], _Key]) -> dict[_Key, float]:
        groups = group_by(profile.ops, key)
        if self.is_measured:
            return {group: sum(op.measured_seconds or 0.0 for op in ops) for group, ops in groups.items()}
        return {group: sum(op.seconds for op in ops) for group, ops in groups.items()}

    @override
    def _tables(self, top: int = 10) -> list[Table]:
        if not self._has_lines:
            listings = {"opcode": self.opcodes}
        elif any(op.scope for op in (*self.before.ops, *self.after.ops)):
            listings = {"module": self.scopes, "source line": self.lines}
        else:
            listings = {"source line": self.lines}
        tables = [_changes_table(grouping, changes, top) for grouping, changes in listings.items() if changes]
        return [self._summary_table(), *tables, self._notes_table()]

    def _summary_table(self) -> Table:
        before = self.before
        after = self.after
        total = self.total
        utilization_before = before.flops / total.before / before.peak_flops
        utilization_after = after.flops / total.after / after.peak_flops
        points = 100 * (utilization_after - utilization_before)
        rows = [
            _summary_row("time", format_duration, total.before, total.after),
            _summary_row("work", format_flops, before.flops, after.flops),
            _summary_row("HBM traffic", format_bytes, before.bytes_moved, after.bytes_moved),
            _summary_row("HBM at the peak", format_bytes, before.peak_bytes, after.peak_bytes),
            ("utilization", f"{utilization_before:.1%}", f"{utilization_after:.1%}", f"{points:+.1f} points"),
        ]
        title = f"{after.name} against {before.name}: {self._difference_in_words()}"
        notes = [f"Before: {before.title}.", f"After: {after.title}."]
        return Table(title, ("", "before", "after", "change"), rows, notes, wraps=True)

    def _difference_in_words(self) -> str:
        if self._is_beyond_rounding(self.total):
            change = f"{format_duration(abs(self.difference))} {'less' if self.difference < 0 else 'more'}"
        else:
            change = "the same time"
        if self.is_measured:
            return f"{change}, measured"
        unknown_ops = list(dict.fromkeys(self.before.unknown_costs + self.after.unknown_costs))
        if unknown_ops:
            return f"the change is not known, as the cost of {format_list(unknown_ops)} is not. Without that, {change}"
        return f"{change}, by the estimates"

    def _notes_table(self) -> Table:
        shared = [note for note in self.after.notes if note in self.before.notes]
        only_before = [f"Before: {note}" for note in self.before.notes if note not in shared]
        only_after = [f"After: {note}" for note in self.after.notes if note not in shared]
        return Table("Notes", notes=shared + only_before + only_after, wraps=True)


def _change_to_dict(change: Change) -> dict[str, Any]:
    return change._asdict() | {"difference": change.difference}


def _line_name(pair: _LinePair) -> str:
    old, new = pair
    if old is None:
        return f"{new} (new)"
    if new is None:
        return f"{old} (gone)"
    if str(old) != str(new):
        return f"{new} (was {CodeLocation(old.source)})"
    return str(new)


def _summary_row(name: str, formatter: Callable[[float], str], old: float, new: float) -> tuple[str, str, str, str]:
    return name, formatter(old), formatter(new), f"{new / old - 1:+.1%}" if old else "-"


def _changes_table(grouping: str, changes: list[Change], top: int) -> Table:
    min_shown = _MIN_SHOWN_FRACTION * abs(changes[0].difference)
    rows = []
    for change in changes[:top]:
        if abs(change.difference) >= min_shown:
            sign = "-" if change.difference < 0 else "+"
            before = format_duration(change.before) if change.before else "-"
            after = format_duration(change.after) if change.after else "-"
            rows.append((sign + format_duration(abs(change.difference)), before, after, change.name))
    title = f"By {grouping}{truncation_suffix(len(changes), len(rows))}"
    return Table(title, ("change", "before", "after", grouping), rows, wraps=True)
