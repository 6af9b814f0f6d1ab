"""Selects the revision of the layout rules that a run was trained with."""

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.target import Target
from tpugraphs.graph.graphs import LayoutGraph


def analyse_and_price(graph: LayoutGraph, target: Target) -> tuple[ProgramAnalysis, Pricing]:
    """Analyse a graph's program, and build the tables that price its configs.

    Args:
        graph: The program, and the options that are to be priced.
        target: The chip. Its `revision` selects the rules.

    Returns:
        The analysis of the program, and the pricing of its configs.
    """
    if target.revision == 1:
        from tpugraphs.model.legacy import revision_1

        return revision_1.analyse_and_price(graph, target)
    analysis = ProgramAnalysis.of(graph, target)
    return analysis, Pricing.of(analysis, graph.knobs)
