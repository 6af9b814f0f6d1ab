"""A program's sizes as its author thinks of them: the batch, each width and each sequence length."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import CONTRACTED, ROWS
from tpugraphs.graph.opcodes import MATMUL_OPCODES, opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.profiler.advice.axes import AxisGraph

_Meaning = Literal["batch", "length", "width", "input"]
_IS_PARAMETER = opcode_mask("parameter")
_NO_AXIS = -1


@dataclass(frozen=True)
class ModelSize:
    """The axes that have one size and one meaning, such as the width of every hidden layer.

    Attributes:
        meaning: "batch", "length", "width", or "input" for the features or channels of the data, which cannot change.
        value: The size of each of the axes.
        axes: Their numbers in the program's `AxisGraph`.
    """

    meaning: _Meaning
    value: int
    axes: tuple[int, ...]


def find_model_sizes(program: Program, analysis: ProgramAnalysis, axes: AxisGraph) -> list[ModelSize]:
    """Find the sizes that a program's matmuls and convolutions work on, and infer what each means.

    Args:
        program: Gives the opcodes.
        analysis: Gives the roles of the dimensions of every matmul and convolution.
        axes: The program's axes.

    Returns:
        The sizes, without those that are fixed or only follow from others.
    """
    roles, matmul_counts = _first_roles(program, analysis, axes)
    # An axis that merges others, such as batch times length, passes its role on to them.
    merges = {merged: parts for merged, parts in _merged_axes(axes).items() if merged in roles}
    for merged, parts in merges.items():
        role = roles.pop(merged)
        for part in parts:
            roles.setdefault(part, role)
            matmul_counts[part] += matmul_counts[merged]

    is_argument = _IS_PARAMETER[program.node_opcode] & analysis.nesting.in_entry
    argument_axes = axes.of_node[:-1][is_argument]  # (arguments, 6)
    batch_axis = _batch_axis(roles, matmul_counts, leading_axes=set(argument_axes[:, 0].tolist()))
    # An argument that has the batch is data, and not a weight.
    is_data = (argument_axes == batch_axis).any(axis=1)
    data_axes = set(argument_axes[is_data].ravel().tolist())

    def meaning(axis: int) -> _Meaning:
        if axis == batch_axis:
            return "batch"
        if axis in data_axes and roles[axis] == CONTRACTED:
            return "input"
        if axis in data_axes and roles[axis] == ROWS:
            return "length"
        return "width"

    groups = defaultdict(list)
    for axis in roles:
        if not axes.is_fixed[axis]:
            groups[meaning(axis), int(axes.sizes[axis])].append(axis)
    # Heads that are joined again are as wide as the model, and change with it.
    for merged, parts in merges.items():
        value = int(axes.sizes[merged])
        if ("width", value) in groups and data_axes.isdisjoint(parts) and not axes.is_fixed[merged]:
            groups["width", value].append(merged)
    return [ModelSize(*meaning_and_value, tuple(group)) for meaning_and_value, group in groups.items()]


def _first_roles(program: Program, analysis: ProgramAnalysis, axes: AxisGraph) -> tuple[dict[int, int], Counter[int]]:
    """Return each axis's role in the first matmul or convolution that has it, and how many of those have it.

    Only the first counts, because gradients swap the roles.
    """
    sites = np.flatnonzero(MATMUL_OPCODES[program.node_opcode[analysis.site_nodes]])
    sites = sites[analysis.site_nodes[sites].argsort()]
    site_axes = axes.of_node[analysis.matmuls.holders[sites]]  # (sites, 3, 6)
    is_real = axes.sizes[site_axes] > 1
    distinct_axes, first_uses = np.unique(site_axes[is_real], return_index=True)
    roles = analysis.matmuls.roles[sites][is_real][first_uses]
    matmul_counts = Counter(axis for of_site in site_axes for axis in set(of_site.ravel().tolist()))
    return dict(zip(distinct_axes.tolist(), roles.tolist(), strict=True)), matmul_counts


def _merged_axes(axes: AxisGraph) -> dict[int, tuple[int, ...]]:
    """Return the axes that first arise from flattening or concatenating others, each with those others."""
    merges: dict[int, tuple[int, ...]] = {}
    split_axes: set[int] = set()
    for tie in axes.ties:
        whole = tie.results[0]
        is_merge = (
            len(tie.results) == 1
            and whole not in split_axes
            and all(axes.sizes[whole] > axes.sizes[part] for part in tie.operands)
        )
        if is_merge:
            merges.setdefault(whole, tie.operands)
        else:
            split_axes.update(tie.operands)
    return merges


def _batch_axis(roles: dict[int, int], matmul_counts: Counter[int], leading_axes: set[int]) -> int:
    """Return the axis that the most matmuls pass through, of those that lead an argument or else are rows."""
    leading = [axis for axis, role in roles.items() if role != CONTRACTED and axis in leading_axes]
    rows = [axis for axis, role in roles.items() if role == ROWS]
    return max(leading or rows, key=lambda axis: (matmul_counts[axis], roles[axis] == ROWS), default=_NO_AXIS)
