"""What the rules for candidates find of a real graph's options, from its HLO module alone.

TPUGRAPHS_DATA=~/data/tpugraphs python -m scripts.results.coverage
"""

import os
from collections import Counter
from pathlib import Path

from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.module import read_module
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.candidates import configurable_nodes
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import NodeLayouts
from tpugraphs.graph.program import Program

Options = set[tuple[int, NodeLayouts]]


def offered_options(program: Program) -> Options:
    """Return the (node, layouts) pairs that the rules for candidates offer.

    Args:
        program: The program to apply the rules to.
    """
    return {(node, option) for node, options in configurable_nodes(program).items() for option in options}


def listed_options(file: Path) -> Options:
    """Return the (node, layouts) pairs that a graph's configs use.

    Args:
        file: A layout graph's .npz file.
    """
    graph = read_npz(file)
    assert isinstance(graph, LayoutGraph)
    nodes = graph.knobs.node_ids[graph.knobs.choice_owners].tolist()
    return set(zip(nodes, map(NodeLayouts.decode, graph.knobs.slots), strict=True))


def module_of(file: Path) -> Program:
    """Read the program of a protobuf.

    Args:
        file: A binary `ModuleTuningData`.
    """
    return read_module(schema.parse("ModuleTuningData", file.read_bytes()).module.SerializeToString())[1]


def report(name: str, program: Program, listed: Options) -> None:
    """Print how many of a graph's nodes and options the rules find, add and miss.

    Args:
        name: The title to print.
        program: The graph's program.
        listed: The options that its configs use.
    """
    offered = offered_options(program)
    ours, theirs = ({node for node, _ in options} for options in (offered, listed))
    print(f"{name}: {len(ours & theirs)} of {len(theirs)} nodes found, {len(ours - theirs)} added")
    print(f"  {len(offered & listed)} of {len(listed)} options found, {len(offered)} offered")
    for verb, options in (("added", offered - listed), ("missed", listed - offered)):
        kinds = Counter(
            program.node(node).opcode + (" default" if option == NodeLayouts() else "") for node, option in options
        )
        print(f"  {verb}: {dict(sorted(kinds.items()))}")


def main() -> None:
    """Report on the sample protobuf, and on each training graph."""
    data = Path(os.environ.get("TPUGRAPHS_DATA", "~/data/tpugraphs")).expanduser()
    listed = listed_options(data / "npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz")
    report("unet_3d.4x4.bf16, from the protobuf", module_of(data / "pb/module_tuning_data_layout.pb"), listed)
    for file in sorted(data.glob("npz/layout/xla/default/train/*.npz")):
        report(file.stem, read_npz(file).program, listed_options(file))


if __name__ == "__main__":
    main()
