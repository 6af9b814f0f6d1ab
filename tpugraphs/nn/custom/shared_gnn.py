"""The class that users subclass to change the default networks."""

from typing import Any

import numpy as np
from torch import nn

from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.conv import RelationConv


class SharedGNN(nn.Module):
    """Your own layer and node features for the default architecture, `gnn`.

    Override either method or both, and give the class to `train` as `arch`. The class has no `forward`: the layout and
    tile networks each hold an instance, and call these two methods.

    Your constructor's arguments are settings, beside those below. What you pass to this constructor, or set as class
    attributes of the same names, are your class's defaults.

    Args:
        width: The size of a node's state. Default: 32, or more for much data.
        layers: The number of message-passing layers. Default: 2.
        radius: The gate's radius. Default: validation chooses it.
        cautious: With 1, a mandatory layout is never predicted to save more than the analytical model says. Default: 0.

    Example:
        >>> from torch_geometric.nn import GATv2Conv
        >>> import tpugraphs as tg
        >>> class Attention(tg.pyg.SharedGNN):
        ...     def layer(self, width):
        ...         return GATv2Conv(width, width, edge_dim=3)
        >>> Attention(width=8).layer(8)
        GATv2Conv(8, 8, heads=1)
    """

    def __init__(
        self,
        width: int | None = None,
        layers: int | None = None,
        radius: float | None = None,
        cautious: int | None = None,
    ) -> None:
        super().__init__()
        defaults = {"width": width, "layers": layers, "radius": radius, "cautious": cautious}
        vars(self).update({name: value for name, value in defaults.items() if value is not None})

    def layer(self, width: int) -> nn.Module:
        """Make a PyG conv. This is called once for each layer.

        The conv is called as `conv((x_source, x_target), edge_index)`. If it asks for `edge_attr`, that has 3 columns,
        and is one-hot: the source is the target's operand, its kernel, or its consumer. `edge_type` is 0, 1 or 2 for
        those.

        Its input has passed a layer norm, and the network adds a linear map of the target's own state. Self-loops and
        lazy sizes work. In a `MessagePassing` of your own, begin with `x_source, x_target = x`, and give `propagate` a
        pair too.

        Args:
            width: The size of the conv's inputs and outputs.

        Returns:
            A module whose output for a node depends only on that node's state and its neighbours'.
        """
        return RelationConv(width)

    def node_features(self, graph: Graph) -> Any:
        """Compute your own columns of node features.

        This runs on an instance that is never trained. A training calls it once for each graph, and scoring calls it
        each time. To keep the results of a slow function on disk, wrap that in `joblib.Memory.cache`.

        Args:
            graph: It has its program, its name and for layout `knobs.node_ids`, but no configs or runtimes.

        Returns:
            An array or a tensor of the shape (graph.num_nodes, any).
        """
        return np.zeros((graph.num_nodes, 0))
