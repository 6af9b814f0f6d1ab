"""The corpus's size, and the spread of the estimates within its programs, as a Markdown table.

python -m scripts.corpus.report
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph


def row(name: str, graphs: list[Graph]) -> str:
    """Format one row of the table.

    Args:
        name: The row's title.
        graphs: The programs that it sums up.
    """
    spreads = [graph.runtimes.max() / graph.runtimes.min() for graph in graphs]
    ratios = np.concatenate([graph.runtimes[1:] / graph.runtimes[0] for graph in graphs])
    cells = (
        name,
        f"{len(graphs):,}",
        f"{sum(graph.num_configs for graph in graphs):,}",
        f"{np.median(spreads):.2f} ({min(spreads):.2f} to {max(spreads):.1f})",
        f"{np.mean(np.abs(ratios - 1) <= 0.01):.0%}",
        f"{np.mean(ratios < 0.99):.0%}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Print a row for each family, and one for the whole corpus."""
    families = defaultdict(list)
    for file in sorted(Path("data/npz/layout/jax/random").glob("*/*.npz")):
        if np.ptp((graph := read_npz(file)).runtimes):
            families[f"{file.stem.rpartition('_')[0]} ({file.parent.name})"].append(graph)
    print("| family | programs | configs | spread: median (range) | within 1% of the default | faster |")
    print("|---|---|---|---|---|---|")
    for name, graphs in families.items():
        print(row(name, graphs))
    print(row("all", [graph for graphs in families.values() for graph in graphs]))


if __name__ == "__main__":
    main()
