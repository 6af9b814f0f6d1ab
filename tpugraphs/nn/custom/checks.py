"""The trial of a user's `SharedGNN` before it is trained, so that nothing in it is wrong or silently ignored."""

import difflib

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError
from tpugraphs.graph.sharing.colours import ColourRefinement
from tpugraphs.graph.sharing.dependencies import NO_PARTITION, KnobPartitions
from tpugraphs.graph.sharing.states import states_of
from tpugraphs.nn.custom.layers import UNSHARED_HINT, UserConv
from tpugraphs.nn.custom.shared_gnn import SharedGNN
from tpugraphs.nn.custom.user_class import UserClass
from tpugraphs.nn.features.layout import EDGE_TYPES
from tpugraphs.nn.seeding import seeded

# The graph on which a layer is tried: its size, its number of distinct nodes, and the options of its one knob.
_NODES = 24
_EDGES = 60
_NODE_TYPES = 4
_OPTIONS = 3
# As a share of the outputs' size. Rounding is a hundredth of this.
_TOLERANCE = 1e-4


def check_shared_gnn(user_class: UserClass, network: nn.Module, twin: nn.Module) -> None:
    """Refuse a subclass of `SharedGNN` that would not work as its author means it to.

    Args:
        user_class: The subclass.
        network: A layout network that holds an instance of it. Its weights are spoiled.
        twin: Another that was built in the same way.

    Raises:
        InputError: It names the method or the attribute, and the cause.
    """
    user_module = network.get_submodule("user_module")
    class_name = user_class.module_class.__name__
    _check_member_names(user_module)
    if not set(network.parameters()).isdisjoint(twin.parameters()):
        raise InputError(f"{class_name}.layer must make its conv: one that was made outside the class is every model's")
    layers = [module for module in network.modules() if isinstance(module, UserConv)]
    used = {weight for layer in layers for weight in layer.parameters()}
    unused = [name for name, weight in user_module.named_parameters() if weight not in used]
    has_layers = any(network.get_submodule("convs").children())
    if unused and has_layers and not user_class.has_columns:
        raise InputError(f"{class_name}.{unused[0]} is of no use: only what `layer` returns is run. {UNSHARED_HINT}")
    with seeded(0):
        for layer in layers:
            _check_sharing(layer)


def _check_member_names(user_module: nn.Module) -> None:
    """Refuse members that would never be called, such as a `forward` or a misspelt method."""
    cls = type(user_module)
    added = [name for name in dir(cls) if getattr(cls, name, None) is not getattr(SharedGNN, name, None)]
    if unused := [name for name in ("forward", "hops") if name in added]:
        raise InputError(f"{cls.__name__}.{unused[0]} is of no use in a SharedGNN. {UNSHARED_HINT}")
    added_methods = [name for name in added if callable(getattr(cls, name))]
    for method in ("layer", "node_features"):
        if method in vars(user_module) or method in dict(user_module.named_children()):
            raise InputError(f"{cls.__name__}.{method} must be a method of the class, and not set in `__init__`")
        misspelt = difflib.get_close_matches(method, added_methods, cutoff=0.9)
        if misspelt and method not in added:
            raise InputError(f"{cls.__name__}.{misspelt[0]} is never called: the method's name is `{method}`")


@torch.no_grad()
def _check_sharing(layer: UserConv) -> None:
    """Refuse a layer that gives other outputs on shared states than on each config's whole graph."""
    for weight in layer.parameters():  # A factor that starts at 0 would hide a fault.
        weight.add_(0.1 * torch.randn_like(weight))
    if _depends_on_other_graphs(layer.eval()) or _depends_on_other_graphs(layer.train()):
        cause = (
            "a node's output depends on nodes that are not its neighbours, as with a batch norm or any norm over the "
            "nodes. torch.nn.LayerNorm keeps the sharing"
        )
    elif _differ(*_shared_and_unshared_outputs(layer.eval())):
        cause = (
            "on a small graph its outputs differ from those of an unshared pass. So they depend on more than the "
            "states of a node and its neighbours: on the sender's degree, on the order of the edges, or on chance"
        )
    else:
        return
    raise InputError(f"{layer.name} cannot run on shared states: {cause}. {UNSHARED_HINT}")


def _differ(outputs: Tensor, expected: Tensor) -> bool:
    return bool((outputs - expected).abs().max() > _TOLERANCE * expected.abs().max())


def _small_graph() -> tuple[np.ndarray, np.ndarray]:
    """Return `edge_index`, sorted by target, and `edge_type`. The last node has no edge, and the first has many."""
    random = np.random.default_rng(0)
    edge_index = random.integers(_NODES - 1, size=(2, _EDGES))
    edge_index[1, ::4] = 0
    targets_first = edge_index[::-1, edge_index[0] != edge_index[1]]
    edge_index = np.unique(targets_first, axis=1)[::-1].copy()
    return edge_index, random.integers(EDGE_TYPES, size=edge_index.shape[1:])


def _shared_and_unshared_outputs(layer: UserConv) -> tuple[Tensor, Tensor]:
    """Return (nodes, options, width) twice, for one knob that only the nodes of type 0 read."""
    edge_index, edge_type = _small_graph()
    node_type = np.arange(_NODES) % _NODE_TYPES
    options = np.arange(_OPTIONS)
    x = torch.randn(_NODE_TYPES, _OPTIONS, layer.width)
    x[1:] = x[1:, :1].clone()

    knob_of_node = np.where(node_type, NO_PARTITION, 0)[:, None]
    colours = ColourRefinement.of(node_type, knob_of_node, KnobPartitions([_OPTIONS])).refine(
        1, edge_index, edge_type, EDGE_TYPES
    )
    (states,) = states_of(colours, options[None])
    shared = layer(x[node_type[states.node], states.config], states.blocks[0])[states.bins.states_of_outputs()]
    unshared = [layer(x[node_type, option], torch.tensor(edge_index), torch.tensor(edge_type)) for option in options]
    return shared, torch.stack(unshared, dim=1)


def _depends_on_other_graphs(layer: UserConv) -> bool:
    """Return whether the outputs on one graph change with the states of another in the same batch."""
    edge_index, edge_type = map(torch.tensor, _small_graph())
    both_edge_index = torch.cat([edge_index, edge_index + _NODES], dim=1)
    x = torch.randn(_NODES, layer.width)
    buffers = [(buffer, buffer.clone()) for buffer in layer.buffers()]
    outputs = []
    for other_x in (x, 1 + 3 * x.flip(0)):
        for buffer, before in buffers:  # A call may move them, as a spectral norm does.
            buffer.copy_(before)
        with torch.random.fork_rng(devices=[]):  # so that dropout draws alike
            outputs.append(layer(torch.cat([x, other_x]), both_edge_index, edge_type.repeat(2))[:_NODES])
    return _differ(outputs[0], outputs[1])
