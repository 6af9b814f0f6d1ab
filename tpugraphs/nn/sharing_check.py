"""Whether a user's layer gives on shared states what it gives in a plain pass, and if not, why."""

import numpy as np
import torch
from torch import Tensor

from tpugraphs._base.errors import InputError
from tpugraphs.graph.sharing.colours import ColourRefinement
from tpugraphs.graph.sharing.dependencies import NO_PARTITION, KnobPartitions
from tpugraphs.graph.sharing.states import states_of
from tpugraphs.nn.features.layout import EDGE_TYPES
from tpugraphs.nn.own_layer import PLAIN_ROUTE, OwnLayer

_NODES, _EDGES, _KEYS, _OPTIONS = 24, 60, 4, 3
# As a share of the outputs' size. Rounding is a hundredth of this.
_TOLERANCE = 1e-4


@torch.no_grad()
def check_sharing(layer: OwnLayer) -> None:
    """It draws random numbers, and moves the layer's weights: a gate that starts at 0 would hide a fault."""
    for weight in layer.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    if _hears_strangers(layer.eval()) or _hears_strangers(layer.train()):
        cause = (
            "a node's output depends on nodes that are not its neighbours, as with a batch norm or any norm over the "
            "nodes. torch.nn.LayerNorm keeps the sharing"
        )
    elif _differ(*_shared_and_plain(layer.eval())):
        cause = (
            "on a small graph its outputs differ from those of a plain pass. So they depend on more than a node's own "
            "state and the states that it hears: on the sender's degree, on the order of the edges, or on chance"
        )
    else:
        return
    raise InputError(f"{layer.name} cannot run on shared states: {cause}. {PLAIN_ROUTE}")


def _differ(these: Tensor, those: Tensor) -> bool:
    return bool((these - those).abs().max() > _TOLERANCE * those.abs().max())


def _small_graph() -> tuple[np.ndarray, np.ndarray]:
    """Its edges, by target, and their types. The last node has none, and the first hears from many."""
    random = np.random.default_rng(0)
    edges = random.integers(_NODES - 1, size=(2, _EDGES))
    edges[1, ::4] = 0
    edges = np.unique(edges[::-1, edges[0] != edges[1]], axis=1)[::-1].copy()
    return edges, random.integers(EDGE_TYPES, size=edges.shape[1:])


def _shared_and_plain(layer: OwnLayer) -> tuple[Tensor, Tensor]:
    """Each node's output under each option of one knob, which the nodes of key 0 read."""
    (edges, types), keys, options = _small_graph(), np.arange(_NODES) % _KEYS, np.arange(_OPTIONS)
    classes = ColourRefinement.of(keys, np.where(keys, NO_PARTITION, 0)[:, None], KnobPartitions([_OPTIONS])).refine(
        1, edges, types, EDGE_TYPES
    )
    (states,) = states_of(classes, options[None])
    first = torch.randn(_KEYS, _OPTIONS, layer.own.in_features)
    first[1:] = first[1:, :1].clone()
    shared = layer.over(first[keys[states.node], states.config], states.blocks[0])[states.bins.states_of_outputs()]
    plain = [layer(first[keys, option], torch.tensor(edges), torch.tensor(types)) for option in options]
    return shared, torch.stack(plain, dim=1)


def _hears_strangers(layer: OwnLayer) -> bool:
    """Whether the outputs on one graph change with the states of another beside it. Dropout draws alike."""
    edges, types = map(torch.tensor, _small_graph())
    x, outputs = torch.randn(_NODES, layer.own.in_features), []
    buffers = [(buffer, buffer.clone()) for buffer in layer.buffers()]
    for beside in (x, 1 + 3 * x.flip(0)):
        for buffer, before in buffers:  # A call may move them, as a spectral norm does.
            buffer.copy_(before)
        with torch.random.fork_rng(devices=[]):
            both = layer(torch.cat([x, beside]), torch.cat([edges, edges + _NODES], dim=1), types.repeat(2))
        outputs.append(both[:_NODES])
    return _differ(outputs[0], outputs[1])
