"""Pricing a graph's layouts by the revision of the rules that a run was trained with."""

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.target import Target
from tpugraphs.graph.graphs import LayoutGraph


def flow_and_pricing(graph: LayoutGraph, target: Target) -> tuple[ProgramAnalysis, Pricing]:
    """What the analytical model finds in a program, and the tables that price its configs.

    Args:
        graph: Whose configs are to be priced.
        target: The chip. Its `revision` chooses the rules.
    """
    if target.revision == 1:
        from tpugraphs.model.legacy import revision_1

        return revision_1.flow_and_pricing(graph, target)
    analysis = ProgramAnalysis.of(graph, target)
    return analysis, Pricing.of(analysis, graph.knobs)
