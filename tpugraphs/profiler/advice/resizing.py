"""Sizes that would pad less, each priced on the resized program."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import PRODUCTS, Matmuls
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.target import Target
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program
from tpugraphs.profiler.advice.axes import Axes
from tpugraphs.profiler.advice.proposals import LEAST_GAIN, LEAST_GAIN_OF_A_VENTURE, Advice, Proposal
from tpugraphs.profiler.advice.sizes import Size, sizes_of
from tpugraphs.profiler.caveats import is_sharded
from tpugraphs.profiler.memory.peak import memory_of
from tpugraphs.profiler.op_costs import OpCosts

_MOST_NAMED = 3
# Pricing a size takes a pass over the whole program, so a large one has only its most wasteful sizes tried.
_NODES_PRICED, _FEWEST_TRIES, _MOST_TRIES = 80_000, 1, 12
_MOST_GROWTH = {"batch": 4, "length": 2, "width": 2}
_LEAST_KEPT = 0.8


def size_advice(program: Program, op_costs: OpCosts, peak_bytes: float) -> tuple[list[Proposal], list[str]]:
    """Advice on the sizes that waste most, and notes on those that the data sets."""
    if not op_costs.kernels.analysis or op_costs.padding_seconds.sum() < LEAST_GAIN * op_costs.seconds:
        return [], []
    analysis = _as_written(program, op_costs.kernels.analysis, op_costs.kernels.dataflow.nesting)
    axes = Axes.of(program, analysis)
    sizes = sizes_of(program, analysis, axes)
    wasteful = [size for size in sizes if size.value % LANES]
    aligned = {axis for size in sizes if size.value % LANES == 0 for axis in size.axes}
    wasting = dict(zip(wasteful, _wasting_ops(wasteful, axes, analysis, op_costs), strict=True))
    wastes = {size: op_costs.padding_seconds[ops] for size, ops in wasting.items()}
    proposals, notes, followers = [], [], set[int]()
    tries = min(max(_NODES_PRICED // len(program), _FEWEST_TRIES), _MOST_TRIES)
    worthwhile = [size for size in wastes if wastes[size].sum() >= LEAST_GAIN * op_costs.seconds]
    for size in sorted(worthwhile, key=lambda size: (_is_narrow(size), -wastes[size].sum(), -size.value)):
        if size.meaning == "input":
            notes.append(f"The input's {size.value:,} features or channels are padded too, but the data sets them.")
        elif not followers.issuperset(size.axes):
            nodes = tuple(wasting[size][(-wastes[size]).argsort()[:_MOST_NAMED]].tolist())
            for new in itertools.islice(filter(aligned.isdisjoint, _changes(size, axes, analysis.target)), tries):
                tries -= 1
                after = op_costs.of(op_costs.kernels.resized(axes.resized(new)))
                own = {axis: new[axis] for other in sizes for axis in other.axes if axis in new}
                advice = _resizing(size, own, axes, op_costs, after, is_sharded(program))
                if _pads_less(size, op_costs, after) and _is_worth_it(advice, after, peak_bytes):
                    proposals.append(Proposal(replace(advice, nodes=nodes), _sizes_set(own, axes, analysis)))
                    followers.update(new)
                    break
    return proposals, notes


def _is_worth_it(advice: Advice, after: OpCosts, peak_before: float) -> bool:
    """Whatever grows must gain plainly, and must fit. A tensor may have the size twice, as a square weight does."""
    if advice.per == "run":
        return advice.gain >= LEAST_GAIN
    assert advice.size and advice.new_size
    room, most = after.estimate.chip.hardware.memory_bytes, peak_before * (advice.new_size / advice.size) ** 2
    return advice.gain >= LEAST_GAIN_OF_A_VENTURE and (most <= room or memory_of(after.kernels).peak <= room)


def _sizes_set(new: dict[int, int], axes: Axes, analysis: ProgramAnalysis) -> dict[Hashable, Hashable]:
    """A layout that was chosen for the old sizes does not hold for the new, where the compiler chooses."""
    sites = analysis.site_nodes[np.isin(axes.of_node[analysis.matmuls.holders], list(new)).any(axis=(1, 2))]
    sets: dict[Hashable, Hashable] = {("layouts", node): None for node in sites.tolist()}
    return sets | {("axis", axis): size for axis, size in new.items()}


def _as_written(program: Program, analysis: ProgramAnalysis, nesting: Nesting) -> ProgramAnalysis:
    """Sizes are followed through all the program's products and edges, of which the timing model's flow drops some."""
    sites = np.flatnonzero(PRODUCTS[program.node_opcode])
    return replace(analysis, nesting=nesting, site_nodes=sites, matmuls=Matmuls.of(program, analysis.tensors, sites))


def _is_narrow(size: Size) -> bool:
    """Such a width, as a head's, is often part of a larger one, whose change is the better advice."""
    return size.meaning == "width" and size.value * _MOST_GROWTH["width"] < LANES


def _pads_less(size: Size, before: OpCosts, after: OpCosts) -> bool:
    """Growth always spreads fixed costs over more work, and shrinking always saves some. Neither is a reason."""
    old, new = before.padding_seconds.sum(), after.padding_seconds.sum()
    if size.meaning == "width" and after.useful_seconds > before.useful_seconds:
        return old - new >= LEAST_GAIN * before.seconds
    # Here all other padding changes in step with the work, so its share is what must fall.
    return old / (old + before.useful_seconds) - new / (new + after.useful_seconds) >= LEAST_GAIN


def _wasting_ops(sizes: list[Size], axes: Axes, analysis: ProgramAnalysis, op_costs: OpCosts) -> list[np.ndarray]:
    """For each size, the ops that lose time to padding and touch a tensor of that size."""
    (members, crossings), label = op_costs.kernels.fused, np.full(len(axes.sizes), -1)
    for number, size in enumerate(sizes):
        label[list(size.axes)] = number
    ops = np.concatenate(
        [members.leads[crossings.reader], members.leads[crossings.writer], analysis.site_nodes.repeat(3)]
    )
    tensors = np.concatenate([crossings.read, crossings.written, analysis.matmuls.holders.ravel()])
    wasting = op_costs.padding_seconds[ops] > 0
    labels = label[axes.of_node[tensors[wasting]]]
    pairs = np.unique((labels * len(axes.of_node) + ops[wasting, None])[labels >= 0])
    owner, op = np.divmod(pairs, len(axes.of_node))
    return [op[owner == number] for number in range(len(sizes))]


def _changes(size: Size, axes: Axes, target: Target) -> Iterator[dict[int, int]]:
    """The sizes to try, the mildest first: whole lanes or passes if they are near, and else whole sublanes."""

    def near(*units: int) -> list[int]:
        values = {(size.value // unit + up) * unit for unit in units for up in (0, 1)} - {size.value}
        return [value for value in values if _LEAST_KEPT <= value / size.value <= _MOST_GROWTH[size.meaning]]

    values = near(LANES, target.matrix_unit) or [
        value for value in near(SUBLANES) if size.value % SUBLANES and value > size.value
    ]
    for value in sorted(values, key=lambda value: abs(value - size.value)):
        if new := axes.changed(size.axes, value):
            yield new


def _resizing(size: Size, new: dict[int, int], axes: Axes, before: OpCosts, after: OpCosts, sharded: bool) -> Advice:
    value = new[size.axes[0]]
    if value < size.value:
        verb, per, amount = "Shrink", "run", 1.0
    elif size.meaning == "batch":
        verb, per, amount = "Grow", "example", value / size.value
    else:
        verb, per, amount = "Grow", "unit of work", after.useful_seconds / before.useful_seconds
    following = sorted({(int(axes.sizes[axis]), new[axis]) for axis in new} - {(size.value, value)})
    whose = "each device's" if sharded and size.meaning == "batch" else "the"
    change = f"{verb} {whose} {size.meaning} from {size.value:,} to {value:,}"
    if following:
        change += f" (and so {', '.join(f'{old} to {new}' for old, new in following[:_MOST_NAMED])})"
    if value < size.value and (less := 1 - after.flops / max(before.flops, 1)) >= LEAST_GAIN:
        change += f", which is {less:.0%} less work"
    gain = 1 - after.seconds / amount / before.seconds
    return Advice(change, after.seconds, gain, per, size=size.value, new_size=value)
