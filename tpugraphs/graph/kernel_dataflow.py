"""How values flow through the kernel of a tile graph, into its fusions and out of them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from tpugraphs.graph.program import Node, Program


@dataclass(frozen=True)
class KernelDataflow:
    """A kernel's graph with its fusions and calls inlined.

    Attributes:
        nodes: The program's nodes, in order of id.
        sources: For each node, the nodes that its value is made from. These are usually its operands. But a fusion's
            only source is its root, and the source of a parameter inside a fusion is the operand that is passed to it.
    """

    nodes: list[Node]
    sources: list[list[int]]

    @classmethod
    def of(cls, program: Program) -> Self:
        """Inline a kernel's fusions and calls.

        Args:
            program: The program of a tile graph.

        Returns:
            The dataflow over the same nodes.
        """
        nodes = [program.node(node) for node in range(len(program))]
        operands: list[list[int]] = [[] for _ in nodes]
        root_of_caller = {}
        for consumer, producer in program.edge_index.tolist():
            if not nodes[producer].is_root:
                operands[consumer].append(producer)
            elif nodes[consumer].opcode in ("fusion", "call"):
                root_of_caller[consumer] = producer

        sources = list(operands)
        visited: set[int] = set()
        for caller, root in root_of_caller.items():
            sources[caller] = [root]
            # An npz has lost the order of operands, so they are matched to parameters by their types.
            operands_by_type = defaultdict(list)
            for operand in operands[caller]:
                operands_by_type[nodes[operand].type].append(operand)
            for inner in sorted(_upstream(root, operands, visited), reverse=True):
                if nodes[inner].opcode != "parameter":
                    continue
                candidates = operands_by_type[nodes[inner].type]
                if candidates:
                    # The last candidate stays, since one operand can be passed to several parameters.
                    sources[inner] = [candidates.pop() if len(candidates) > 1 else candidates[0]]
        return cls(nodes, sources)

    @property
    def parameters(self) -> list[int]:
        """The nodes whose tensors the kernel reads from HBM."""
        return [
            node.id for node in self.nodes if node.opcode == "parameter" and node.shape and not self.sources[node.id]
        ]

    @property
    def results(self) -> list[int]:
        """The nodes whose tensors the kernel writes to HBM."""
        wrapped = [
            sources if node.opcode in ("fusion", "call", "tuple") else []
            for node, sources in zip(self.nodes, self.sources, strict=True)
        ]
        reached = _upstream(len(self.nodes) - 1, wrapped, set())
        return sorted(node for node in reached if self.nodes[node].shape and not wrapped[node])


def _upstream(start: int, sources: list[list[int]], visited: set[int]) -> list[int]:
    """Return a node and all that it is made from, without the nodes in `visited`. They are added to `visited`."""
    reached = []
    stack = [start]
    while stack:
        node = stack.pop()
        if node not in visited:
            visited.add(node)
            reached.append(node)
            stack += sources[node]
    return reached
