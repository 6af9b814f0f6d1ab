"""The analytical model's time and terms for each config of a graph, as an Arrow table."""

from typing import TYPE_CHECKING

import numpy as np

from tpugraphs._base.errors import wrong_type
from tpugraphs.analytical.runtimes import seconds_and_terms
from tpugraphs.analytical.target import target_named
from tpugraphs.graph.graphs import Graph, check_graph

if TYPE_CHECKING:
    import pyarrow as pa


def physical_totals(graph: Graph, *, tpu: str = "v3") -> "pa.Table":
    """Return the analytical model's time for each config of a graph, split into its terms.

    These are the costs before any learned correction, so they suit a tabular model such as boosted trees.
    "Physical" is the analytical model's name in the API, as in `arch="physical"`.

    A loop of unknown trip count is taken to run four times. For one iteration, pass `graph.with_trips(1)`.

    Args:
        graph: A layout graph or a tile graph. It needs no labels.
        tpu: The chip whose peak rates to use: v2, v3, v4, v5e, v5p, v6e or v7x.

    Returns:
        A table with a row for each config. `config` is its index and `seconds` its time. Each further column is one
        term, in seconds. A tile graph's terms add up to `seconds`. A layout graph's terms are what the config adds to
        the time with no layout forced.

    Raises:
        InputError: `tpu` is not a chip's name. A calibrated chip is refused, as calibration does not change this model.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "train")["mlp_00"]
        >>> table = tg.physical_totals(graph)
        >>> table.column_names[:2], len(table) == graph.num_configs
        (['config', 'seconds'], True)
    """
    import pyarrow as pa

    if not isinstance(tpu, str):
        raise wrong_type("a TPU's name", tpu, "; the analytical model is not calibrated")
    target = target_named(tpu)
    seconds, terms = seconds_and_terms(check_graph(graph), target)
    term_columns = {name.replace(" ", "_"): column for name, column in terms.items()}
    return pa.table({"config": np.arange(graph.num_configs), "seconds": seconds} | term_columns)
