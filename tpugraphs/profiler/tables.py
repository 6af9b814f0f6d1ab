"""How a profile is shown."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpugraphs._base.display import Table, byte_count, counted, duration, flop_count
from tpugraphs.profiler.advice.proposals import LEAST_GAIN
from tpugraphs.profiler.costs import Buffer, Copy, Cost, grouped, summed, total
from tpugraphs.profiler.folding import enclosing
from tpugraphs.profiler.op_costs import SPENT_ON
from tpugraphs.profiler.places import NO_MODULE, Place

if TYPE_CHECKING:
    from tpugraphs.profiler.result import Profile

_MOST_PLACES = 3
_LEAST_HELD, _LARGEST_RATIO = 0.001, 1000
# A module's row comes with those of the modules around it, so their table is longer.
_MODULES_A_ROW = 2


def tables_of(profile: "Profile", top: int) -> list[Table]:
    """Each lists its `top` rows. Those that have nothing to list are left out."""
    parts = _programs, _misses, _modules, _lines, ops_table, _buffers, _copies
    listings = [table for part in parts if (table := part(profile, top)).rows]
    return [_summary(profile), _advice(profile), *listings, Table("Notes", notes=profile.notes, wraps=True)]


def _summary(profile: "Profile") -> Table:
    whole, target, room = profile.whole, profile.hardware.target, byte_count(profile.hardware.memory_bytes)
    shares = {name: getattr(whole, part) / whole.seconds for name, part in SPENT_ON.items()}
    spent = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
    arguments = sum(buffer.bytes for buffer in profile.buffers if buffer.is_argument)
    notes = [
        f"Work: {flop_count(profile.flops)}, at {profile.utilization:.1%} of the peak of "
        f"{flop_count(profile.peak_flops)}/s.",
        f"Traffic: {byte_count(profile.bytes_moved)}, at {profile.bandwidth_utilization:.1%} of the peak of "
        f"{byte_count(target.bytes_per_second)}/s.",
        f"Memory: about {byte_count(profile.peak_bytes)} at the peak, of {room}."
        + f" The arguments take {byte_count(arguments)}." * bool(arguments),
        f"{'The estimate is spent' if profile.program else 'Spent'} on: {spent}."
        + f" The backward pass takes {whole.backward_seconds / whole.seconds:.0%}." * bool(whole.backward_seconds),
        f"Lost to padding: {whole.padding_seconds / whole.seconds:.0%} of the time, and "
        f"{byte_count(whole.padding_bytes)} moved.",
    ]
    return Table(profile.title, notes=notes, wraps=True)


def _advice(profile: "Profile") -> Table:
    if not profile.advice:
        return Table(f"There is no advice that gains {LEAST_GAIN:.0%}.", wraps=True)
    rows = []
    for advice in profile.advice:
        places = [profile.folding(*profile.places.of_node[node]) for node in advice.nodes]
        named = [str(place) if any(place) else f"node {node}" for node, place in zip(advice.nodes, places, strict=True)]
        see = "; ".join(list(dict.fromkeys(named))[:_MOST_PLACES]) * (not advice.is_rewrite)
        rows.append((advice.change + f". See {see}" * bool(see), advice.outcome))
    return Table("What would help, each alone", ("change", "estimated gain"), rows, wraps=True)


def _programs(profile: "Profile", top: int) -> Table:
    others = profile.programs * (len(profile.programs) > 1)
    rows = [
        (duration(it.seconds), f"{it.runs:,}", it.id, it.name + " (shown)" * (it == profile.program))
        for it in others[:top]
    ]
    title = f"The trace's programs{part_of(others, top)}. `program` or --program chooses one by its name or id"
    return Table(title, ("a run", "runs", "id", "program"), rows, wraps=True)


def _misses(profile: "Profile", top: int) -> Table:
    rows = [
        (
            duration(op.known_seconds),
            duration(op.seconds),
            f"{op.seconds / op.known_seconds:.2f}" if 0 < op.seconds < _LARGEST_RATIO * op.known_seconds else "-",
            label(op, op.name),
        )
        for op in profile.misses[:top]
    ]
    title = f"Measured beside estimated, worst miss first{part_of(profile.misses, top)}"
    return Table(title, ("measured", "estimated", "ratio", "op"), rows, wraps=True)


def _time_headers(profile: "Profile") -> tuple[str, ...]:
    return ("measured", "share", "estimated") if profile.program else ("time", "share")


def _time(profile: "Profile", cost: Cost) -> tuple[str, ...]:
    if not profile.program:
        return duration(cost.seconds), f"{cost.seconds / profile.seconds:.1%}"
    if cost.measured_seconds is None:
        return "-", "-", duration(cost.seconds)
    return duration(cost.known_seconds), f"{cost.known_seconds / profile.known_seconds:.1%}", duration(cost.seconds)


def _utilization(profile: "Profile", cost: Cost) -> str:
    return f"{cost.flops / cost.known_seconds / profile.peak_flops:.0%}" if cost.known_seconds else "-"


def _modules(profile: "Profile", top: int) -> Table:
    """A tree, in which a module's row includes those below it."""
    within = defaultdict(list)
    for row in profile.scopes if any(row.scope for row in profile.scopes) else ():
        for scope in enclosing(row.scope) or [""]:
            within[scope].append(row)
    costs = {scope: total(rows) for scope, rows in within.items()}
    largest = sorted(costs, key=lambda scope: (-costs[scope].known_seconds, len(scope)))[: _MODULES_A_ROW * top]
    rank, has_gradient = {scope: place for place, scope in enumerate(largest)}, bool(profile.whole.backward_seconds)
    rows = []
    for scope in sorted(largest, key=lambda scope: [rank.get(outer, 0) for outer in enclosing(scope) or [""]]):
        cost, name = costs[scope], scope.rpartition("/")[2] or NO_MODULE
        passes = (duration(cost.forward_seconds), duration(cost.backward_seconds)) * has_gradient
        repeats = f" ({profile.folding.repeats[scope]:,})" * ("*" in name and profile.folding.repeats[scope] > 1)
        rows.append(
            (*_time(profile, cost), *passes, _utilization(profile, cost), "  " * scope.count("/") + name + repeats)
        )
    headers = (*_time_headers(profile), *("forward", "backward") * has_gradient, "of peak", "module")
    return Table(f"By module{part_of(list(costs), _MODULES_A_ROW * top)}", headers, rows, wraps=True)


def _lines(profile: "Profile", top: int) -> Table:
    """Or what stands in for lines: a kernel's terms, or opcodes."""
    if profile.terms:
        terms = sorted(profile.terms.items(), key=lambda term: -term[1])
        rows = [(duration(seconds), f"{seconds / profile.seconds:.1%}", name) for name, seconds in terms if seconds]
        return Table("By term", ("time", "share", "term"), rows, wraps=True)
    if profile.lines:
        return _costs(
            profile,
            "source line",
            [(line, place(line)) for line in profile.folded_lines[:top]],
            len(profile.folded_lines),
        )
    kinds = [(row, f"{row.op} ({row.num_ops:,})") for row in profile.opcodes[:top]]
    return _costs(profile, "opcode", kinds, len(profile.opcodes))


def ops_table(profile: "Profile", top: int, together: bool = True) -> Table:
    """Like ops of repeated layers are `together` in a row, but not in a trace, where each has a time of its own."""
    if profile.program or not profile.lines or not together:
        rows = [(op, label(op, op.name if profile.program else op.node)) for op in profile.ops[:top]]
        return _costs(profile, "op", rows, len(profile.ops))
    folded = (op._replace(scope=profile.folding.names[op.scope]) for op in profile.ops)
    alike = summed(folded, lambda op: (op.op, op.type, op.source, op.scope, op.flops, bool(op.backward_seconds)))
    rows = [(op, label(op, op.node) + f" ({op.num_ops:,})" * (op.num_ops > 1)) for op in alike[:top]]
    return _costs(profile, "op", rows, len(alike))


def _costs(profile: "Profile", what: str, named: list[tuple[Cost, str]], count: int) -> Table:
    """A trace's column of measured times takes the room of that of padding."""
    shows_padding, rows = not profile.program, []
    for cost, name in named:
        bound, padding = (cost.bound, f"{cost.padding_seconds / cost.seconds:.0%}") if cost.seconds else ("-", "-")
        rows.append((*_time(profile, cost), _utilization(profile, cost), bound, *[padding] * shows_padding, name))
    headers = (*_time_headers(profile), "of peak", "bound", *["padding"] * shows_padding, what)
    return Table(f"By {what}{part_of(range(count), len(named))}", headers, rows, wraps=True)


def _buffers(profile: "Profile", top: int) -> Table:
    """By the line that makes them, or without lines by their type. Arguments share a row."""

    def owner(buffer: Buffer) -> str:
        if buffer.is_argument:
            return "the arguments"
        where = profile.folding(buffer.source, buffer.scope)
        return str(where) if any(where) else f"{buffer.op} {buffer.type}"

    groups = grouped(profile.buffers, owner)
    sizes = {name: sum(buffer.bytes for buffer in buffers) for name, buffers in groups.items()}
    rows = [
        (byte_count(size), f"{size / profile.peak_bytes:.1%}", f"{len(groups[name]):,}", groups[name][0].type, name)
        for name, size in sorted(sizes.items(), key=lambda pair: -pair[1])[:top]
        if size >= _LEAST_HELD * profile.peak_bytes
    ]
    headers = "bytes", "share", "buffers", "the largest", "made by"
    return Table(f"In memory at the peak{part_of(list(groups), len(rows))}", headers, rows, wraps=True)


def _copies(profile: "Profile", top: int) -> Table:
    folded = (copy._replace(scope=profile.folding.names[copy.scope]) for copy in profile.copies)
    groups = grouped(folded, lambda copy: copy._replace(node=0, seconds=0.0)).values()
    alike = sorted(((sum(it.seconds for it in group), group) for group in groups), key=lambda pair: -pair[0])
    rows = [
        (
            duration(seconds),
            f"{seconds / profile.seconds:.1%}",
            label(first, first.node) + f" ({1 + len(rest):,})" * bool(rest),
            first.cause,
        )
        for seconds, (first, *rest) in alike[:top]
    ]
    return Table(f"Likely copies{part_of(alike, top)}", ("time", "share", "op", "why"), rows, wraps=True)


def place(row: Cost | Copy) -> str:
    return str(Place(row.source, row.scope))


def label(row: Cost | Copy, name: object) -> str:
    """An instruction's name often has its opcode."""
    parts = name, row.op * (row.op not in str(name)), row.type, place(row) * bool(row.source or row.scope)
    return " ".join(filter(None, map(str, parts)))


def part_of(rows: Sequence[object], top: int) -> str:
    return f": the largest {top:,} of {counted(len(rows), 'row')}" * (len(rows) > top)
