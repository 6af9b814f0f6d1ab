"""What changed between two programs, by module and by line."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tpugraphs._base.display import Displayed, Table, byte_count, duration, flop_count, some_names
from tpugraphs.profiler.costs import Cost, grouped
from tpugraphs.profiler.folding import Folding
from tpugraphs.profiler.matching import matched_lines
from tpugraphs.profiler.places import NO_MODULE, Place
from tpugraphs.profiler.tables import part_of

if TYPE_CHECKING:
    from tpugraphs.profiler.result import Profile

# Sums of the same times in another order differ by less than this share.
_ROUNDING = 1e-9
_LEAST_SHOWN = 0.001  # of the largest change


class Change(NamedTuple):
    """Of a module, a line or an opcode. The seconds are 0 on a side that lacks it."""

    name: str
    before: float
    after: float

    @property
    def difference(self) -> float:
        return self.after - self.before


@dataclass(frozen=True, repr=False)
class Changes(Displayed):
    """Each list has what changed, the most first. Two traces are compared by their measured times."""

    before: "Profile"
    after: "Profile"

    @property
    def is_measured(self) -> bool:
        return bool(self.before.program and self.after.program)

    @property
    def whole(self) -> Change:
        times = (side.known_seconds if self.is_measured else side.seconds for side in (self.before, self.after))
        return Change("time", *times)

    @property
    def difference(self) -> float:
        """In seconds. It is negative where the program got faster."""
        return self.whole.difference

    @cached_property
    def _folding(self) -> Folding:
        return Folding.of(self.before.places, self.after.places)

    @property
    def _has_lines(self) -> bool:
        return bool(self.before.lines and self.after.lines)

    @cached_property
    def scopes(self) -> list[Change]:
        def scope(op: Cost) -> str:
            return self._folding.names[op.scope]

        return self._changes(scope, scope, lambda name: name or NO_MODULE) if self._has_lines else []

    @cached_property
    def lines(self) -> list[Change]:
        """A line that an edit has moved is still one row."""
        if not self._has_lines:
            return []
        now = matched_lines(self.before.places, self.after.places, self._folding)
        was = {new: old for old, new in now.items()}

        def old_key(op: Cost) -> tuple[Place | None, Place | None]:
            return (old := self._folding(op.source, op.scope)), now.get(old)

        def new_key(op: Cost) -> tuple[Place | None, Place | None]:
            return was.get(new := self._folding(op.source, op.scope)), new

        return self._changes(old_key, new_key, lambda pair: _line_name(*pair))

    @cached_property
    def opcodes(self) -> list[Change]:
        return self._changes(lambda op: op.op, lambda op: op.op, str)

    def _changes(
        self, old_key: Callable[[Cost], Hashable], new_key: Callable[[Cost], Hashable], name: Callable[[Any], str]
    ) -> list[Change]:
        before, after = self._seconds(self.before, old_key), self._seconds(self.after, new_key)
        changes = (Change(name(key), before.get(key, 0.0), after.get(key, 0.0)) for key in {**before, **after})
        real = (change for change in changes if abs(change.difference) > _ROUNDING * self.whole.before)
        return sorted(real, key=lambda change: -abs(change.difference))

    def _seconds(self, profile: "Profile", key: Callable[[Cost], Hashable]) -> dict[Hashable, float]:
        groups = grouped(profile.ops, key).items()
        if self.is_measured:
            return {name: sum(op.measured_seconds or 0.0 for op in ops) for name, ops in groups}
        return {name: sum(op.seconds for op in ops) for name, ops in groups}

    def to_dict(self) -> dict[str, Any]:
        lists = {"scopes": self.scopes, "lines": self.lines, "opcodes": self.opcodes}
        return {
            "before": self.before.figures(),
            "after": self.after.figures(),
            "is_measured": self.is_measured,
            "difference": self.difference,
        } | {name: [it._asdict() | {"difference": it.difference} for it in rows] for name, rows in lists.items()}

    def _tables(self, top: int = 10) -> list[Table]:
        has_modules = any(op.scope for side in (self.before, self.after) for op in side.ops)
        listed = {"module": self.scopes * has_modules, "source line": self.lines}
        tables = [
            self._table(what, rows, top)
            for what, rows in (listed if self._has_lines else {"opcode": self.opcodes}).items()
            if rows
        ]
        notes = [note for note in self.after.notes if note in self.before.notes]
        notes += [f"Before: {note}" for note in self.before.notes if note not in notes]
        notes += [f"After: {note}" for note in self.after.notes if note not in notes]
        return [self._summary(), *tables, Table("Notes", notes=notes, wraps=True)]

    def _summary(self) -> Table:
        before, after, whole = self.before, self.after, self.whole
        figures: list[tuple[str, Callable[[float], str], float, float]] = [
            ("time", duration, whole.before, whole.after),
            ("work", flop_count, before.flops, after.flops),
            ("traffic", byte_count, before.bytes_moved, after.bytes_moved),
            ("memory at the peak", byte_count, before.peak_bytes, after.peak_bytes),
        ]
        rows = [
            (name, shown(old), shown(new), f"{new / old - 1:+.1%}" if old else "-") for name, shown, old, new in figures
        ]
        old, new = before.flops / whole.before / before.peak_flops, after.flops / whole.after / after.peak_flops
        rows.append(("utilization", f"{old:.1%}", f"{new:.1%}", f"{100 * (new - old):+.1f} points"))
        sides = [f"Before: {before.title}.", f"After: {after.title}."]
        return Table(
            f"{after.name} against {before.name}: {self._outcome}",
            ("", "before", "after", "change"),
            rows,
            sides,
            wraps=True,
        )

    @property
    def _outcome(self) -> str:
        change = f"{duration(abs(self.difference))} {'less' if self.difference < 0 else 'more'}"
        change = change if abs(self.difference) > _ROUNDING * self.whole.before else "the same time"
        if self.is_measured:
            return f"{change}, measured"
        if unknown := list(dict.fromkeys(self.before.unknown_costs + self.after.unknown_costs)):
            return f"the change is not known, as the cost of {some_names(unknown)} is not. Without that, {change}"
        return f"{change}, by the estimates"

    def _table(self, what: str, changes: list[Change], top: int) -> Table:
        rows = [
            (
                f"{'-' if it.difference < 0 else '+'}{duration(abs(it.difference))}",
                duration(it.before) if it.before else "-",
                duration(it.after) if it.after else "-",
                it.name,
            )
            for it in changes[:top]
            if abs(it.difference) >= _LEAST_SHOWN * abs(changes[0].difference)
        ]
        return Table(f"By {what}{part_of(changes, len(rows))}", ("change", "before", "after", what), rows, wraps=True)


def _line_name(old: Place | None, new: Place | None) -> str:
    if old is None or new is None:
        return f"{new} (new)" if old is None else f"{old} (gone)"
    return f"{new}" + f" (was {Place(old.source)})" * (str(old) != str(new))
