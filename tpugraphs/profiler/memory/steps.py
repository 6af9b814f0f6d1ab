"""Each computation as steps that read and write stored values: its kernels, and its loops, branches and barriers."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from tpugraphs._base.arrays import followed
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.kernels import Kernels

_BARRIERS = ("opt-barrier", "add-dependency", "domain")
_REARRANGING = ("concatenate", "copy", "pad", "reduce-window", "reverse", "transpose")
_IN_PLACE = ("all-reduce", "all-reduce-start", "sort")


@dataclass
class Step:
    """Values and steps go by the numbers of their nodes."""

    after: set[int] = field(default_factory=set)  # the steps that it waits for
    reads: set[int] = field(default_factory=set)
    writes: list[int] = field(default_factory=list)
    overwrites: set[int] = field(default_factory=set)  # what it may write over, if nothing reads that later


@dataclass
class Computation:
    steps: dict[int, Step] = field(default_factory=lambda: defaultdict(Step))
    kept: list[int] = field(default_factory=list)  # the arguments that it must leave as they are
    donated: list[int] = field(default_factory=list)  # the other arguments
    results: list[int] = field(default_factory=list)  # a value that is returned twice is listed twice


def computations_of(kernels: Kernels) -> dict[int, Computation]:
    """Those that run, by their numbers in the nesting."""
    dataflow, (members, crossings) = kernels.dataflow, kernels.fused
    stored, maker = _stored(dataflow), _makers(kernels)
    found: dict[int, Computation] = defaultdict(Computation)
    number = dataflow.nesting.computation[dataflow.fusion].tolist()

    of_kernels = members.leads[crossings.reader], crossings.read, _is_overwritable(kernels)
    for reader, node, may_overwrite in (
        *zip(*(it.tolist() for it in of_kernels), strict=True),
        *_taken_whole(dataflow),
    ):
        step = found[number[reader]].steps[reader]
        step.reads.add(stored.item(node))
        step.after.add(maker.item(node))
        if may_overwrite:
            step.overwrites.add(stored.item(node))

    is_value = _is_value(kernels, stored)
    comes_in, is_donated = dataflow.is_one_of("parameter")[dataflow.holder], _is_donated(dataflow)
    for node in np.flatnonzero(is_value & ~comes_in).tolist():
        found[number[node]].steps[maker.item(node)].writes.append(node)
    for node in np.flatnonzero(is_value & comes_in).tolist():
        (found[number[node]].donated if is_donated[node] else found[number[node]].kept).append(node)
    for root in np.flatnonzero(dataflow.is_root).tolist():
        found[number[root]].results += stored[_leaves(dataflow, root)].tolist()
    for computation in found.values():
        _keep_what_is_handed_on(computation)
        for node, step in computation.steps.items():
            step.after = {other for other in step.after if other in computation.steps and other != node}
    return found


def _keep_what_is_handed_on(computation: Computation) -> None:
    """A donated argument that is returned as it came, such as a loop's weights, is that result already."""
    unchanged, results = set(computation.donated).intersection(computation.results), Counter(computation.results)
    results.subtract(unchanged)
    computation.results = list(results.elements())
    computation.donated = [value for value in computation.donated if value not in unchanged]
    computation.kept += sorted(unchanged)


def _is_value(kernels: Kernels, stored: np.ndarray) -> np.ndarray:
    """Whether a node has memory of its own. A constant's is a part of the program, and not of a run."""
    dataflow, nodes = kernels.dataflow, np.arange(len(stored))
    is_stored = (
        dataflow.has_role(Role.NAME, Role.OPAQUE) & ~dataflow.is_one_of("constant", "tuple") & (dataflow.runs > 0)
    )
    is_stored[kernels.fused.crossings.written] = True
    return is_stored & (stored == nodes) & (dataflow.stands_for == nodes)


def _is_donated(dataflow: DataflowGraph) -> np.ndarray:
    """For each argument. A loop's body may write over the state, and a branch leaves its operands as they are."""
    callers = dataflow.nesting.callers[dataflow.nesting.computation]
    return np.where(callers < 0, ~dataflow.is_kept, dataflow.is_one_of("while")[callers])


def _makers(kernels: Kernels) -> np.ndarray:
    """For each node, the step after which it is there. An asynchronous op's result is held from its start."""
    dataflow, (members, crossings) = kernels.dataflow, kernels.fused
    maker = dataflow.fusion.copy()
    maker[crossings.written] = members.leads[crossings.writer]
    is_done = dataflow.is_one_of("all-gather-done", "all-reduce-done", "collective-permute-done")
    return maker[dataflow.behind(is_done | dataflow.is_one_of("get-tuple-element"))[dataflow.value]]


def _stored(dataflow: DataflowGraph) -> np.ndarray:
    """For each node, the value whose memory it is: past views, barriers, and loops that only hand it on."""
    is_barrier = dataflow.is_one_of(*_BARRIERS)
    pointers = np.where(is_barrier, dataflow.first_operand, dataflow.value)
    if origins := dataflow.program.origins:
        holders, is_loop = dataflow.first_operand, dataflow.is_one_of("while")
        for node in np.flatnonzero(dataflow.is_one_of("get-tuple-element") & (is_barrier | is_loop)[holders]).tolist():
            holder, index = holders.item(node), origins[node].tuple_index
            given = _elements(dataflow, dataflow.first_operand.item(holder))
            if 0 <= index < len(given) and (is_barrier[holder] or _is_handed_on(dataflow, holder, index)):
                pointers[node] = given[index]
    return followed(pointers)


def _elements(dataflow: DataflowGraph, node: int) -> list[int]:
    """Of a tuple in plain sight, in their order."""
    origins = dataflow.program.origins
    return (
        dataflow.stands_for[list(origins[node].operands)].tolist()
        if origins and origins[node].opcode == "tuple"
        else []
    )


def _is_handed_on(dataflow: DataflowGraph, loop: int, index: int) -> bool:
    """Whether a loop's body returns this element of its state as it came."""
    origins = dataflow.program.origins or ()
    returned = [element for body in origins[loop].called[:1] for element in origins[body].operands[index : index + 1]]
    return any(
        it.opcode == "get-tuple-element" and it.tuple_index == index and origins[it.operands[0]].opcode == "parameter"
        for it in map(origins.__getitem__, dataflow.stands_for[returned].tolist())
    )


def _leaves(dataflow: DataflowGraph, node: int) -> list[int]:
    """A node, or if it is a tuple in plain sight all that is in it. One that is in it twice is opened once."""
    leaves, opened = [node], set()
    for leaf in leaves:
        if dataflow.opcodes[dataflow.opcode[leaf]] == "tuple" and leaf not in opened:
            opened.add(leaf)
            leaves += dataflow.operands(leaf)
    return [leaf for leaf in leaves if leaf not in opened]


def _taken_whole(dataflow: DataflowGraph) -> list[tuple[int, int, bool]]:
    """Each loop, branch and barrier with each node that it takes, and whether it may change that in place."""
    # An npz does not say which element is taken from a tuple, so there a tuple is a step too.
    is_step = (
        dataflow.is_one_of("while", "conditional", "call", *_BARRIERS)
        | dataflow.is_one_of("tuple") & dataflow.is_opened
    )
    taken = []
    for node in np.flatnonzero(is_step & (dataflow.runs > 0)).tolist():
        operands, is_loop = dataflow.operands(node), dataflow.opcodes[dataflow.opcode[node]] == "while"
        state = _elements(dataflow, operands[0]) if is_loop and operands else []
        kept = {element for index, element in enumerate(state) if _is_handed_on(dataflow, node, index)}
        taken += [(node, leaf, leaf not in kept) for operand in operands for leaf in _leaves(dataflow, operand)]
    return taken


def _is_overwritable(kernels: Kernels) -> np.ndarray:
    """For each read of a kernel: whether it updates that value, or reads each element only to write in its place."""
    dataflow, (members, crossings) = kernels.dataflow, kernels.fused
    edges, reads = dataflow.edges_of(members.node), kernels.reads
    kernel, op = members.kernel.repeat(dataflow.operand_counts[members.node]), dataflow.consumers[edges]
    # What a product reads, it reads many times, and so also all that goes into that.
    product = np.full(len(members.leads), -1)
    is_matmul = dataflow.role[members.node] == Role.PRODUCT
    np.maximum.at(product, members.kernel[is_matmul], members.node[is_matmul])
    is_stepwise = dataflow.has_role(Role.MAP, Role.REDUCE) & ~dataflow.is_one_of(*_REARRANGING)
    in_step = (is_stepwise | dataflow.is_one_of(*_IN_PLACE))[op] & ~reads.is_indirect[edges] & (op > product[kernel])
    updates = dataflow.has_role(Role.UPDATE, Role.SCATTER)[op] & (dataflow.position[edges] == 0)
    for edge in np.flatnonzero(dataflow.role[op] == Role.OPAQUE).tolist():
        updates[edge] = dataflow.position[edges[edge]] in dataflow.details[dataflow.detail[op[edge]]].aliased
    pairs, asked = kernel * len(dataflow) + reads.value[edges], crossings.reader * len(dataflow) + crossings.read
    is_read = reads.value[edges] >= 0
    return np.isin(asked, pairs[updates]) | ~np.isin(asked, pairs[~in_step & is_read])
