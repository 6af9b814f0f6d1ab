"""How values flow through a kernel, into its fusions and out of them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from tpugraphs.graph.program import Node, Program


@dataclass(frozen=True)
class KernelDataflow:
    """A kernel with its fusions opened: a fusion's one source is its root, and a parameter's is what it is given."""

    nodes: list[Node]
    sources: list[list[int]]  # by node

    @classmethod
    def of(cls, program: Program) -> Self:
        nodes = [program.node(node) for node in range(len(program))]
        operands: list[list[int]] = [[] for _ in nodes]
        roots = {}
        for consumer, producer in program.edge_index.tolist():
            if not nodes[producer].is_root:
                operands[consumer].append(producer)
            elif nodes[consumer].opcode in ("fusion", "call"):
                roots[consumer] = producer
        sources, seen = list(operands), set[int]()
        for caller, root in roots.items():
            sources[caller] = [root]
            # An npz has lost the order of operands, so they are told apart by their types.
            given = defaultdict(list)
            for operand in operands[caller]:
                given[nodes[operand].type].append(operand)
            for inner in sorted(_upstream(root, operands, seen), reverse=True):
                if nodes[inner].opcode == "parameter" and (fitting := given[nodes[inner].type]):
                    sources[inner] = [fitting.pop() if len(fitting) > 1 else fitting[0]]
        return cls(nodes, sources)

    @property
    def parameters(self) -> list[int]:
        """The tensors that the kernel reads from memory."""
        return [
            node.id for node in self.nodes if node.opcode == "parameter" and node.shape and not self.sources[node.id]
        ]

    @property
    def results(self) -> list[int]:
        """The tensors that the kernel writes to memory."""
        wrappers = [
            sources if node.opcode in ("fusion", "call", "tuple") else []
            for node, sources in zip(self.nodes, self.sources, strict=True)
        ]
        found = _upstream(len(self.nodes) - 1, wrappers, set())
        return sorted(node for node in found if self.nodes[node].shape and not wrappers[node])


def _upstream(start: int, sources: list[list[int]], seen: set[int]) -> list[int]:
    """A node and all that it is made from, less what is in `seen`, which gains them."""
    found, waiting = [], [start]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            found.append(node)
            waiting += sources[node]
    return found
