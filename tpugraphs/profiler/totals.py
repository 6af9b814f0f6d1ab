"""The physical model's terms under many configs, as a table."""

from typing import TYPE_CHECKING

import numpy as np

from tpugraphs._base.errors import wrong_kind
from tpugraphs.analytical.target import target_named
from tpugraphs.analytical.totals import seconds_and_terms
from tpugraphs.graph.graphs import Graph, check_graph

if TYPE_CHECKING:
    import pyarrow as pa


def physical_totals(graph: Graph, *, tpu: str = "v3") -> "pa.Table":
    """A row for each config: `config`, the physical model's `seconds`, and a column of seconds for each term.

    A kernel's terms add up to `seconds`. A layout term is what the config adds to the time with nothing forced.
    A loop of unknown trip count runs four times. For the seconds of one trip, pass `graph.with_trips(1)`.
    """
    import pyarrow as pa

    if not isinstance(tpu, str):
        raise wrong_kind("a TPU's name", tpu, "; the physical model is not calibrated")
    target = target_named(tpu)
    seconds, terms = seconds_and_terms(check_graph(graph), target)
    named = {name.replace(" ", "_"): column for name, column in terms.items()}
    return pa.table({"config": np.arange(graph.num_configs), "seconds": seconds} | named)
