"""A program's sizes as its author thinks of them: the batch, each width, each length."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import CONTRACTED, PRODUCTS, ROWS
from tpugraphs.graph.opcodes import opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.profiler.advice.axes import Axes

Meaning = Literal["batch", "length", "width", "input"]
_ARGUMENTS = opcode_mask("parameter")


@dataclass(frozen=True)
class Size:
    """The axes of one size and meaning, such as the width of every hidden layer. The data sets an "input"."""

    meaning: Meaning
    value: int
    axes: tuple[int, ...]


def sizes_of(program: Program, analysis: ProgramAnalysis, axes: Axes) -> list[Size]:
    """The sizes that products work on, without those that only follow from others."""
    roles, uses = _first_roles(program, analysis, axes)
    merges = {merged: factors for merged, factors in _merges(axes).items() if merged in roles}
    for merged, factors in merges.items():
        role = roles.pop(merged)
        for factor in factors:
            roles.setdefault(factor, role)
            uses[factor] += uses[merged]
    arguments = axes.of_node[:-1][_ARGUMENTS[program.node_opcode] & analysis.nesting.in_entry]
    batch = _batch(roles, uses, set(arguments[:, 0].tolist()))
    of_data = set(arguments[(arguments == batch).any(axis=1)].ravel().tolist())

    def meaning(axis: int) -> Meaning:
        if axis == batch:
            return "batch"
        if axis in of_data and roles[axis] == CONTRACTED:
            return "input"
        return "length" if axis in of_data and roles[axis] == ROWS else "width"

    grouped = defaultdict(list)
    for axis in roles:
        if not axes.fixed[axis]:
            grouped[meaning(axis), int(axes.sizes[axis])].append(axis)
    # Heads that are joined again are as wide as the model, and change with it.
    for merged, factors in merges.items():
        if ("width", int(axes.sizes[merged])) in grouped and of_data.isdisjoint(factors) and not axes.fixed[merged]:
            grouped["width", int(axes.sizes[merged])].append(merged)
    return [Size(*key, tuple(members)) for key, members in grouped.items()]


def _first_roles(program: Program, analysis: ProgramAnalysis, axes: Axes) -> tuple[dict[int, int], Counter[int]]:
    """Each axis's role in the first product that has it, as gradients swap roles, and how many products have it."""
    sites = np.flatnonzero(PRODUCTS[program.node_opcode[analysis.site_nodes]])
    sites = sites[analysis.site_nodes[sites].argsort()]
    held = axes.of_node[analysis.matmuls.holders[sites]]
    real = axes.sizes[held] > 1
    found, first = np.unique(held[real], return_index=True)
    roles = analysis.matmuls.roles[sites][real][first]
    uses = Counter(axis for site in held for axis in set(site.ravel().tolist()))
    return dict(zip(found.tolist(), roles.tolist(), strict=True)), uses


def _merges(axes: Axes) -> dict[int, tuple[int, ...]]:
    """The axes that first arise from flattening or joining others, each with those others."""
    merges, split = dict[int, tuple[int, ...]](), set[int]()
    for tie in axes.ties:
        whole, *others = tie.results
        if others:
            split.update(tie.operands)
        elif whole not in split and all(axes.sizes[whole] > axes.sizes[part] for part in tie.operands):
            merges.setdefault(whole, tie.operands)
        else:
            split.update(tie.operands)
    return merges


def _batch(roles: dict[int, int], uses: Counter[int], leading: set[int]) -> int:
    """The axis that most products pass through, among those that lead an argument or else are rows. -1 for none."""
    passing = [axis for axis, role in roles.items() if role != CONTRACTED and axis in leading]
    rows = [axis for axis, role in roles.items() if role == ROWS]
    return max(passing or rows, key=lambda axis: (uses[axis], roles[axis] == ROWS), default=-1)
