"""The adapters that run a user's PyG conv inside the default networks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from tpugraphs._base.errors import InputError, describe_error
from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.nn.conv import RelationConv, TileConv, TileEdges
from tpugraphs.nn.custom.shared_gnn import SharedGNN
from tpugraphs.nn.custom.user_class import keyword_names
from tpugraphs.nn.features.layout import EDGE_TYPES

# A conv holds several rows for each edge. So many stay in a CPU's cache, and a GPU needs more to be busy.
_EDGES_PER_CALL = 1 << 14
_EDGES_PER_CALL_ON_GPU = 1 << 20
UNSHARED_HINT = (
    "Any layer runs in an unshared module, once for each config: a torch.nn.Module with `forward(batch)`, as in the "
    "manual's page on your own model"
)


def layout_conv(user_module: SharedGNN, width: int) -> nn.Module:
    """Make one layer of the layout network from the user's `layer`.

    Args:
        user_module: An instance of the user's class.
        width: The size of a state.

    Returns:
        A module that is called as `conv(x, block)`.
    """
    conv = _call_layer(user_module, width)
    return conv if type(conv) is RelationConv else UserConv(conv, width, _method_name(user_module))


def tile_conv(user_module: SharedGNN, width: int) -> nn.Module:
    """Make one layer of the tile network from the user's `layer`.

    Args:
        user_module: An instance of the user's class.
        width: The size of a state.

    Returns:
        A module that is called as `conv(x, edges)`. It is the default if the class does not override `layer`.
    """
    if type(user_module).layer is SharedGNN.layer:
        return TileConv(width)
    return UserTileConv(UserConv(_call_layer(user_module, width), width, _method_name(user_module)))


class UserConv(nn.Module):
    """A user's conv, plus a linear map of the target's own state, which many convs leave out.

        x'_i = conv(x)_i + W x_i + b

    Args:
        conv: What the user's `layer` returned. It is run once here, which checks it and sizes its lazy weights.
        width: The size of a state.
        method: The name of the user's method, for errors.
    """

    def __init__(self, conv: object, width: int, method: str) -> None:
        super().__init__()
        if not isinstance(conv, nn.Module):
            found = f"the class {conv.__name__}" if isinstance(conv, type) else type(conv).__name__
            raise InputError(f"{method} must return a PyG conv, such as SAGEConv(width, width), not {found}")
        self.conv = conv
        self.root = nn.Linear(width, width)
        self.width = width
        self.name = f"the {type(conv).__name__} of {method}"
        self.edge_arguments = _edge_arguments(conv)
        adds_self_loops = any(getattr(module, "add_self_loops", False) for module in conv.modules())
        self.may_add_self_loops = adds_self_loops or not _is_from_pyg(conv)
        self._run_trial()

    def forward(self, x: Tensor, edge_index: BipartiteBlock | Tensor, edge_type: Tensor | None = None) -> Tensor:
        """Pass messages over one layer of shared states, or over an ordinary graph.

        Args:
            x: (sources, width) states.
            edge_index: The bipartite block from the states before this layer to those after it, or (2, edges) sources
                and targets.
            edge_type: (edges,) relations from 0 to 2, for a tensor of edges. A block has its own.

        Returns:
            (targets, width) states.
        """
        if isinstance(edge_index, BipartiteBlock):
            return self._forward_block(x, edge_index)
        assert edge_type is not None
        return self._finite(self._call_conv(x, x, edge_index, edge_type)) + self.root(x)

    def trial_outputs(self) -> Tensor:
        """Return the conv's (3, width) outputs on a fixed graph of a few nodes."""
        return self._call_conv(*self._trial_inputs())

    def _forward_block(self, x: Tensor, block: BipartiteBlock) -> Tensor:
        outputs = []
        for chunk in block.chunks(_EDGES_PER_CALL_ON_GPU if x.is_cuda else _EDGES_PER_CALL):
            arrays = (chunk.sources, chunk.root, chunk.edge_index, chunk.edge_type)
            sources, roots, edge_index, edge_type = (torch.from_numpy(array).to(x.device) for array in arrays)
            if self.may_add_self_loops:  # PyG joins source i to target i, so the targets come first among the sources.
                sources = torch.cat([roots, sources])
                edge_index = edge_index + edge_index.new_tensor([[len(roots)], [0]])
            output = self._call_conv(x.index_select(0, sources), x.index_select(0, roots), edge_index, edge_type)
            outputs.append(self._finite(output))
        return self.root(x).index_select(0, torch.from_numpy(block.root).to(x.device)).add_(torch.cat(outputs))

    def _finite(self, output: Tensor) -> Tensor:
        if not output.detach().sum().isfinite():
            raise InputError(f"{self.name} returned {'NaN' if output.isnan().any() else 'infinity'}")
        return output

    def _call_conv(self, x_source: Tensor, x_target: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        keywords = {}
        if "edge_type" in self.edge_arguments:
            keywords["edge_type"] = edge_type
        if "edge_attr" in self.edge_arguments:
            keywords["edge_attr"] = torch.eye(EDGE_TYPES).to(x_source).index_select(0, edge_type)
        try:
            output = self.conv((x_source, x_target), edge_index, **keywords)
        except (torch.cuda.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            raise InputError(self._explain_failure(error, list(keywords))) from error
        if not isinstance(output, Tensor) or output.shape != x_target.shape:
            found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            message = f"{self.name} must return (targets, width), here {tuple(x_target.shape)}, but it returned {found}"
            if getattr(self.conv, "heads", 1) > 1:
                message += "; give it concat=False, or width // heads outputs"
            raise InputError(message)
        return output

    def _explain_failure(self, error: Exception, keywords: list[str]) -> str:
        call = ", ".join(["(x_source, x_target)", "edge_index", *keywords])
        failed = f"{self.name} fails when it is called as conv({call}) ({describe_error(error)})"
        if "tuple" not in str(error):
            of_edges = f", and edge_attr has {EDGE_TYPES}" if "edge_attr" in keywords else ""
            return f"{failed}. Both x have {self.width} columns{of_edges}"
        if not _is_from_pyg(self.conv) and "bipartite" not in str(error):
            return f"{failed}. Its x is a pair: begin with `x_source, x_target = x`, and give `propagate` a pair too"
        return (
            f"{failed}. Shared states need a conv that takes such a pair. One that needs the whole graph, as for the "
            f"sender's degree, does not. {UNSHARED_HINT}"
        )

    def _trial_inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return four sources, and three targets that have one, three and no edges. Runs store the outputs on these."""
        x = torch.arange(4.0 * self.width).square().sin().view(4, -1).to(self.root.weight)
        edge_index = torch.tensor([[3, 0, 2, 3], [0, 1, 1, 1]], device=x.device)
        edge_type = torch.tensor([0, 1, 2, 2], device=x.device)
        return x, x[:3], edge_index, edge_type

    @torch.no_grad()
    def _run_trial(self) -> None:
        self.eval()
        try:
            self._check_one_call()
        except InputError as error:
            # Some of PyG's convs do not say whether they were built for `edge_attr`, and fail on it if they were not.
            has_edge_weights = any("edge" in name for name, _ in self.conv.named_parameters())
            if "edge_attr" not in self.edge_arguments or has_edge_weights or not _is_from_pyg(self.conv):
                raise
            self.edge_arguments.remove("edge_attr")
            try:
                self._check_one_call()
            except InputError:
                raise error from error.__cause__
        if unsized := [name for name, weight in self.conv.named_parameters() if nn.parameter.is_lazy(weight)]:
            raise InputError(f"{self.name} never uses its lazy {unsized[0]}; give that layer its input size")

    def _check_one_call(self) -> None:
        inputs = self._trial_inputs()
        self._finite(self._call_conv(*inputs))
        if not inputs[0].equal(self._trial_inputs()[0]):
            raise InputError(f"{self.name} changes its x in place, which the network still needs")


class UserTileConv(nn.Module):
    """A user's conv as a layer of the tile network: `x' = x + silu(layer(layer_norm(x)))`.

    Args:
        layer: The conv, which runs on a copy of the graph for each config.
    """

    def __init__(self, layer: UserConv) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, edges: TileEdges) -> Tensor:
        """Pass messages within each config.

        Args:
            x: (nodes, configs, width) states.
            edges: The edges between those nodes.

        Returns:
            (nodes, configs, width) states.
        """
        if not len(x):
            return x
        edge_index, edge_type = (torch.from_numpy(array).to(x.device) for array in edges.edge_index_and_type)
        update = self.layer(layer_norm(x, x.shape[2:]).flatten(0, 1), edge_index, edge_type)
        return x + silu(update).view_as(x)


def _method_name(user_module: SharedGNN) -> str:
    return f"{type(user_module).__name__}.layer"


def _call_layer(user_module: SharedGNN, width: int) -> nn.Module:
    try:
        return user_module.layer(width)
    except Exception as error:
        raise InputError(
            f"{_method_name(user_module)} failed for the width {width} ({describe_error(error)})"
        ) from error


def _edge_arguments(conv: nn.Module) -> set[str]:
    """Return which of `edge_attr` and `edge_type` a conv names, or may hand on in `**kwargs` to one that does."""
    named = {"edge_attr", "edge_type"} & set(keyword_names(conv.forward))
    has_edge_dim = any(getattr(module, "edge_dim", 0) for module in conv.modules())
    if has_edge_dim and "edge_attr" in keyword_names(conv.forward, ["edge_attr"]):
        return named | {"edge_attr"}
    # Most convs take `edge_attr`, and have a use for it only with an `edge_dim`.
    return named - {"edge_attr"} if getattr(conv, "edge_dim", EDGE_TYPES) is None else named


def _is_from_pyg(conv: nn.Module) -> bool:
    """Return whether it is one of PyG's own convs, and not a container that may hold the user's."""
    return hasattr(conv, "propagate") and type(conv).forward.__module__.startswith("torch_geometric.")
