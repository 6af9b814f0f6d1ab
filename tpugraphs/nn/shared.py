"""The default network as users subclass it."""

from typing import Any

import numpy as np
from torch import nn

from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.convs import RelationConv


class SharedGNN(nn.Module):
    """The default network, `gnn`, with your own parts. Override either method or both, and give the class as `arch`.

    >>> from torch_geometric.nn import GATv2Conv
    >>> class Mine(SharedGNN):
    ...     def layer(self, width):
    ...         return GATv2Conv(width, width, edge_dim=3)

    Your constructor's arguments are settings, beside `gnn`'s own. Those that you give to this one, or set as
    attributes, are your class's defaults.
    """

    def __init__(
        self,
        width: int | None = None,
        layers: int | None = None,
        radius: float | None = None,
        cautious: int | None = None,
    ) -> None:
        super().__init__()
        stated = {"width": width, "layers": layers, "radius": radius, "cautious": cautious}
        vars(self).update({name: value for name, value in stated.items() if value is not None})

    def layer(self, width: int) -> nn.Module:
        """A PyG conv from `width` to `width`, made once for each layer.

        It is called as `conv((x_source, x_target), edge_index)`. If it asks for `edge_attr`, that has 3 columns, and
        is one-hot: the source is the target's operand, its kernel, or its consumer. `edge_type` is 0, 1 or 2 for those.

        Its input has passed a layer norm, and the network adds a linear map of the node's own state. Self-loops and
        lazy sizes work. In a `MessagePassing` of your own, begin with `x_source, x_target = x`, and give `propagate`
        a pair too.
        """
        return RelationConv(width)

    def node_features(self, graph: Graph) -> Any:
        """Your own columns: an array or a tensor of shape (graph.num_nodes, any). The graph has no configs.

        It has its program, its name and for layout `knobs.node_ids`. This runs on an instance that is never trained.
        A training calls it once for each graph, and scoring calls it each time. To keep the results of a slow
        function on disk, wrap that in `joblib.Memory.cache`.
        """
        return np.zeros((graph.num_nodes, 0))
