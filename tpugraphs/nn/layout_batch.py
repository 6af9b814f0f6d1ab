"""What the layout network's `forward` takes: one graph's distinct states under some configs, as tensors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tpugraphs._base.arrays import signed_log
from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.graph.sharing.states import Bins
from tpugraphs.nn.features.layout import LayoutFeatures, SiteStates
from tpugraphs.nn.features.search_prior import Popularity, SearchPrior
from tpugraphs.nn.network import Sample, to_tensor

# The search prior's cap and its rarity cost, under the names by which runs store the head's factors on them.
PRIOR_COSTS = ("room", "suspicion")
# Where the gate is closed, this share of the rarity cost counts. Many options are rare only by chance, so more would
# drown the small effects that the analytical model gets right.
_CLOSED_GATE_RARITY = 0.03


@dataclass(frozen=True)
class BatchPrior:
    """The search prior of a batch: what the genetic search's choice of candidates says of each site's option.

    Attributes:
        inputs: (sites' first states, prior inputs) measures of how common the option is.
        costs: (last states, 2) in log runtime, which for such small costs is a share of the runtime. The **cap** is
            about the most that the option can cost, or the search would have made it rarer. The **rarity cost** is what
            its rarity alone suggests. `Popularity.of` in `features/search_prior.py` computes both.
    """

    inputs: Tensor
    costs: Tensor

    def adjust_learned(self, learned: Tensor, factors: Tensor) -> Tensor:
        """Return `learned / (1 + |learned| / cap) + rarity cost`.

        Args:
            learned: (last states,) the network's costs.
            factors: (last states, 2) the network's factors on the cap and on the rarity cost.

        Returns:
            (last states,) costs.
        """
        cap, rarity_cost = (factors * self.costs).unbind(dim=1)
        return learned / (1 + learned.abs() / cap) + rarity_cost

    def adjust_analytical(self, analytical: Tensor) -> Tensor:
        """Add a little of the rarity cost.

        Args:
            analytical: (last states,) the analytical model's costs.

        Returns:
            (last states,) costs.
        """
        _, rarity_cost = self.costs.unbind(dim=1)
        return analytical + _CLOSED_GATE_RARITY * rarity_cost


@dataclass(frozen=True)
class LayoutBatch:
    """One graph under some configs.

    The **first states** are the distinct inputs of the first layer, with the sites' before the others. The **last
    states** are the sites' distinct outputs of the last layer. Nodes of one **signature** have the same opcode and
    columns.

    Attributes:
        opcode: (signatures,).
        columns: (signatures, 140) the dataset's node features, as scaled signed logs.
        user_columns: (nodes, the user's columns) as signed logs, or None.
        node: (first states,) a node that has each state.
        signature: (first states,) its signature.
        site_inputs: (sites' first states, inputs) the site's layouts, padding and costs; see `layout_inputs.py`.
        blocks: For each layer, the bipartite graph from the states before it to those after it.
        costs: (last states, terms + free costs) as shares of the default config's runtime.
        bins: How the last states' costs add up: states that always occur together are in one bin.
        config_bins: (bins of a config, configs) the bins that each config pays.
        mandatory: Whether the layouts are mandatory, and not hints.
        num_sites: How many sites the graph has.
        gate: (..., last states) how far the gate is open, from 0 to 1, or None for fully open, as in training.
            Validation tries several gates in one pass.
        search_prior: The search prior, if the configs are scored with it.
    """

    opcode: Tensor
    columns: Tensor
    user_columns: Tensor | None
    node: Tensor
    signature: Tensor
    site_inputs: Tensor
    blocks: list[BipartiteBlock]
    costs: Tensor
    bins: Bins
    config_bins: np.ndarray
    mandatory: bool
    num_sites: int
    gate: Tensor | None
    search_prior: BatchPrior | None

    def sum_over_sites(self, costs: Tensor, configs: slice = slice(None)) -> Tensor:
        """Add up, for each config, the costs of the states that its sites are in.

        Args:
            costs: (..., last states).
            configs: Which of the batch's configs.

        Returns:
            (..., configs) sums. They are float64, as most configs nearly tie.
        """
        if costs.dim() > 1:
            return torch.stack([self.sum_over_sites(row, configs) for row in costs])
        config_bins = self.config_bins[:, configs]
        costs = costs.double() * to_tensor(self.bins.repeats, costs.device)
        by_bin = costs.new_zeros(self.bins.count).index_add(0, to_tensor(self.bins.of_state, costs.device), costs)
        return by_bin.index_select(0, to_tensor(config_bins.ravel(), costs.device)).view(config_bins.shape).sum(dim=0)


def scoring_batches(
    features: LayoutFeatures,
    rows: np.ndarray,
    layers: int,
    max_states: float,
    like: Tensor,
    openness: np.ndarray | None,
    prior: SearchPrior | None,
) -> Iterator[LayoutBatch]:
    """Split configs into batches to score.

    Args:
        features: The features of a graph that has sites.
        rows: (configs,) the configs, by their rows in the features.
        layers: The network's number of layers.
        max_states: About the most states that one layer of a batch may have.
        like: A tensor with the network's dtype and device.
        openness: (..., gate nodes) how far the gate is open, or None for fully open.
        prior: The search prior, to score with it.

    Yields:
        Batches of consecutive configs.
    """
    popularity = Popularity.of(prior, features.pricing.choices) if prior else None
    for states in features.states(rows, layers, max_states):
        yield _batch(features, states, states.shared.bins.config_bins, like, openness, popularity)


def training_batch(sample: Sample, layers: int, like: Tensor) -> LayoutBatch:
    """Make one batch of a sample, with the gate open. A small graph's states are kept from step to step.

    Args:
        sample: Some configs of a graph that has sites.
        layers: The network's number of layers.
        like: A tensor with the network's dtype and device.

    Returns:
        The batch.
    """
    features = sample.features
    states, config_bins = features.training_states(sample.rows, layers)
    return _batch(features, states, config_bins, like, None, features.popularity if sample.search_prior else None)


def _batch(
    features: LayoutFeatures,
    states: SiteStates,
    config_bins: np.ndarray,
    like: Tensor,
    openness: np.ndarray | None,
    popularity: Popularity | None,
) -> LayoutBatch:
    def integers(array: np.ndarray) -> Tensor:
        return to_tensor(array, like.device)

    def floats(array: np.ndarray) -> Tensor:
        # Unlike `to_tensor`, this does not copy a transposed array to make it contiguous.
        return torch.from_numpy(np.require(array, requirements="W")).to(like)

    shared = states.shared
    gate = None
    if openness is not None:
        gate_node_of_site = features.distinct_sites[1]
        gate = floats(openness[..., gate_node_of_site[shared.node[shared.origin]]])
    search_prior = None
    if popularity:
        prior_costs = popularity.bounds[states.choice[shared.origin]]
        search_prior = BatchPrior(floats(popularity.inputs[states.choice]), floats(prior_costs))
    return LayoutBatch(
        opcode=integers(features.nodes.opcode),
        columns=floats(features.nodes.columns),
        user_columns=floats(signed_log(features.user_columns)) if features.user_columns.size else None,
        node=integers(shared.node),
        signature=integers(features.nodes.signature[shared.node]),
        site_inputs=floats(states.inputs),
        blocks=shared.blocks,
        costs=floats(states.costs).index_select(0, integers(shared.origin)),
        bins=shared.bins,
        config_bins=config_bins,
        mandatory=features.pricing.mandatory,
        num_sites=len(features.site_nodes),
        gate=gate,
        search_prior=search_prior,
    )
