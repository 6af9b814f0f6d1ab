"""The layout network: message passing over distinct states, which weighs the physical model's terms.

Terms count from their value under the compiler's default, so the network cannot err where a config changes nothing.
That matters, as most real configs are within 1% of each other. Layouts that are obeyed and those that are the
autotuner's wishes have a last layer each.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from tpugraphs._base.arrays import signed_log
from tpugraphs._base.errors import InputError, check_integer
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.sharing.states import Bins
from tpugraphs.nn.convs import RelationConv
from tpugraphs.nn.features.examples import ExampleSummary
from tpugraphs.nn.features.layout import LayoutFeatures, SiteStates
from tpugraphs.nn.features.layout_inputs import COSTS, FREE_COSTS, INPUTS
from tpugraphs.nn.features.search_prior import PRIOR_INPUTS, Popularity, SearchPrior
from tpugraphs.nn.layout_parts import site_parts
from tpugraphs.nn.naming import Names
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Recipe, Sample, Scorer
from tpugraphs.nn.trust import Places
from tpugraphs.nn.trusting import Trusting

# The network gives a factor on each cost, and on each of the search prior's bounds.
_BOUNDS = ("room", "suspicion")
# The furthest that the log of a cost can move from the physical model's.
_REACH = 16.0
# A wish of the autotuner's may cost nothing at all. A layout that is obeyed keeps this share of its physical costs.
_LEAST_OBEYED = 0.15
# However much the network makes of the gains, a config takes at least this share of the default's time.
_LEAST_TIME = 0.05
# In one layer, in scoring.
_STATES_A_PASS = 100_000
# Where the gate is closed, this share of the search prior's cost counts. Many options are rare only by chance, so
# more would drown the small effects that the analytical model gets right.
_CLOSED_GATE_SUSPICION = 0.03
# The level of a graph is that of the best quarter of so many configs.
_LEVEL_CONFIGS, _LEVEL_WEIGHT = 128, 20.0
_STEPS_OF_ONE_GRAPH = 300
_MANY_GRAPHS = 40
_CONFIGS_A_STEP, _CLASSES_TIMES_CONFIGS = 2048, 2_000_000


class LayoutGnn(Trusting):
    """A score is the log of the default's seconds plus each site's costs. Untrained, those are the physical terms."""

    kind = "layout"
    takes_search_prior = True
    graphs_a_step = 4
    names: ClassVar[Names] = {
        "inputs": {"situations": [*INPUTS], "popularity": [*PRIOR_INPUTS]},
        "outputs": {"heads.0": [*COSTS, *_BOUNDS], "heads.1": [*COSTS, *_BOUNDS]},
    }
    # Whether the network parts near ties where the gate is closed, as only those of earlier releases do.
    breaks_ties = False

    def __init__(
        self, width: int = 32, layers: int = 2, cautious: int = 0, radius: float | None = None, **own: Any
    ) -> None:
        """With `cautious`, a user's program gains no more from a layout than the physical model says."""
        width, layers = check_integer("width", width, 1, 4096), check_integer("layers", layers, 0, 64)
        super().__init__(radius, width=width, layers=layers, cautious=check_integer("cautious", cautious, 0, 1), **own)
        self.opcodes = nn.Embedding(len(OPCODES), width)
        self.columns = nn.Linear(columns.COUNT, width)
        self.situations = nn.Linear(len(INPUTS), width, bias=False)
        self.popularity = nn.Linear(len(PRIOR_INPUTS), width, bias=False)
        self.mix = nn.Linear(width, width)
        convs = (self.new_conv() for _ in range(layers))
        self.layers: Any = nn.ModuleList(it if type(it) is RelationConv else self.own_layer(it) for it in convs)
        # For the autotuner's wishes, and for layouts that are obeyed.
        self.heads = nn.ModuleList(nn.Linear(width, len(COSTS) + len(_BOUNDS)) for _ in range(2))
        nn.init.normal_(self.opcodes.weight, std=0.3)
        for parameter in (*self.heads.parameters(), self.popularity.weight):
            nn.init.zeros_(parameter)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"breaks_ties": self.breaks_ties}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        self.breaks_ties = described.get("breaks_ties", True)
        super().restore(described, state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unlike a run, a pickle does not name its inputs, so its weights fit only the release that made it."""
        super().__setstate__(state)
        if self.situations.in_features != len(INPUTS):
            raise InputError(
                "this model was pickled by another release of tpugraphs; with that one, `save` it as a run"
            )

    def to_train(self, configs_a_step: int | None, from_scratch: bool) -> Self:
        """A copy to train, which leaves a graph that is new to it to the analytical model alone."""
        network = super().to_train(configs_a_step, from_scratch)
        network.breaks_ties = False
        return network

    def first_states(self, features: LayoutFeatures, nodes: np.ndarray, given: Tensor) -> Tensor:
        """These nodes before any message. The first are sites, with what they are `given`."""
        kinds = self.opcodes(self.tensor(features.nodes.opcode)) + self.columns(self.floats(features.nodes.columns))
        hidden = kinds.index_select(0, self.tensor(features.nodes.signature[nodes]))
        if self.column_count:
            hidden += self.own(self.floats(signed_log(features.user_columns))).index_select(0, self.tensor(nodes))
        hidden[: len(given)] += given
        hidden = silu(hidden)
        return hidden + silu(self.mix(hidden))

    def site_costs(self, features: LayoutFeatures, hidden: Tensor, shares: Tensor, bounds: Tensor | None) -> Tensor:
        """From the sites' last states: the costs where the network is trusted, and where it is not, as (2, states).

        `bounds` holds the search prior's room and suspicion, if that is asked for.
        """
        mandatory = features.pricing.mandatory
        factors = self.heads[mandatory](hidden).clamp(-_REACH, _REACH).exp()
        if mandatory:
            factors = _LEAST_OBEYED + (1 - _LEAST_OBEYED) * factors
        of_costs, of_bounds = factors.split([len(COSTS), len(_BOUNDS)], dim=1)
        terms, free = shares.split([len(LAYOUT_TERMS), len(FREE_COSTS)], dim=1)
        # A free cost is nothing until its factor leaves 1.
        costs, physical = (of_costs * shares).sum(dim=1) - free.sum(dim=1), terms.sum(dim=1)
        if mandatory and self.settings["cautious"] and not self.training:
            costs = costs.maximum(physical.minimum(_LEAST_OBEYED * physical))
        untrusted = physical
        if self.breaks_ties:
            from tpugraphs.model.legacy.tie_breaking import with_ties_broken

            untrusted = with_ties_broken(physical, costs, len(features.site_nodes))
        if bounds is None:
            return torch.stack([costs, untrusted])
        suspicion = bounds[:, _BOUNDS.index("suspicion")]
        return torch.stack([_as_searched(costs, of_bounds * bounds), untrusted + _CLOSED_GATE_SUSPICION * suspicion])

    def floats(self, array: np.ndarray) -> Tensor:
        """In the network's own precision. Unlike `tensor`, this keeps a transposed array as it lies."""
        return torch.from_numpy(np.require(array, requirements="W")).to(self.mix.weight)

    def _state_costs(self, features: LayoutFeatures, states: SiteStates, popularity: Popularity | None) -> Tensor:
        """The costs of each last state, trusted and not, as shares of the default's time."""
        given, bounds, shared = self.situations(self.floats(states.inputs)), None, states.shared
        if popularity:
            given = given + self.popularity(self.floats(popularity.inputs[states.choice]))
            bounds = self.floats(popularity.bounds[states.choice[shared.origin]])
        hidden = self.first_states(features, shared.node, given)
        for layer, hop in zip(self.layers, shared.blocks, strict=True):
            heard = silu(layer.over(layer_norm(hidden, hidden.shape[1:]), hop))
            hidden = heard if hop is shared.blocks[-1] else heard + hidden.index_select(0, self.tensor(hop.root))
        shares = self.floats(states.costs).index_select(0, self.tensor(shared.origin))
        return self.site_costs(features, hidden[: len(shares)], shares, bounds)

    def _trusted_costs(
        self, features: LayoutFeatures, states: SiteStates, trusts: np.ndarray, popularity: Popularity | None
    ) -> Tensor:
        """For each row of `trusts`, the cost of each last state."""
        trusted, untrusted = self._state_costs(features, states, popularity)
        place = features.distinct_sites[1][states.shared.node[states.shared.origin]]
        return untrusted.lerp(trusted, self.floats(trusts[:, place]))

    def _log_ratios(self, costs: Tensor, bins: Bins, paid: np.ndarray) -> Tensor:
        """Each config's log time, less the default's. Costs add up in float64, as most configs nearly tie."""
        costs = costs.double() * self.tensor(bins.repeats)
        by_bin = costs.new_zeros(bins.count).index_add(0, self.tensor(bins.of_state), costs)
        totals = by_bin.index_select(0, self.tensor(paid.ravel())).view(paid.shape).sum(dim=0)
        # The gradient passes as if there were no bound, so that training can come back from it.
        return (totals + (totals.clamp(min=_LEAST_TIME - 1) - totals).detach()).log1p()

    def scores_and_loss(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor | float]:
        """Fully trusted scores, less the default's physical one. A ranking leaves each graph's level free, so the loss
        holds its good configs to the physical model's time. Where layouts are obeyed, the default does that."""
        scores, levels = [], []
        for sample in samples:
            features = sample.features
            if not len(features.site_nodes):
                scores.append(self.mix.weight.new_zeros(len(sample.rows)))
                continue
            states, paid = features.training_states(sample.rows, len(self.layers))
            costs, physical = self._state_costs(features, states, features.popularity if sample.search_prior else None)
            scores.append(self._log_ratios(costs, states.shared.bins, paid).to(self.mix.weight.dtype))
            if not sample.search_prior and not features.pricing.mandatory:
                stated = self._log_ratios(physical.detach(), states.shared.bins, paid[:, :_LEVEL_CONFIGS])
                levels.append(_level(scores[-1][:_LEVEL_CONFIGS]) - _level(stated).to(scores[-1]))
        return torch.cat(scores), _LEVEL_WEIGHT * torch.stack(levels).square().sum() if levels else 0.0

    def score(self, graph: Graph) -> np.ndarray:
        """Repeats of a config share all their states, and need not be found."""
        return Scorer.score(self, graph)

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        features = self.features_of(graph)
        trusts = self.trust.of(self.places(features))[None]
        return self.trusted_scores(features, np.arange(graph.num_configs), trusts, prior)[0]

    def places(self, features: LayoutFeatures) -> Places:
        sites = features.distinct_sites[0]
        kinds = features.nodes.signature[sites]
        known = self.known_by(features.nodes.columns[kinds], features.user_columns, sites)
        return Places(features.nodes.opcode[kinds], known, int(features.pricing.mandatory))

    def share_of(self, features: LayoutFeatures, trusts: np.ndarray) -> float:
        """The mean over the sites."""
        place_of_site = features.distinct_sites[1]
        return float(trusts[place_of_site].mean())

    @torch.inference_mode()
    def trusted_scores(
        self, features: LayoutFeatures, rows: np.ndarray, trusts: np.ndarray, prior: SearchPrior | None = None
    ) -> np.ndarray:
        level = np.log(features.pricing.default_seconds)
        if not len(features.site_nodes) or not len(rows):
            return np.full((len(trusts), len(rows)), level)
        ratios, popularity = [], Popularity.of(prior, features.pricing.choices) if prior else None
        for states in features.states(rows, len(self.layers), _STATES_A_PASS * 32 / max(self.settings["width"], 32)):
            by_trust, bins = self._trusted_costs(features, states, trusts, popularity), states.shared.bins
            ratios.append(torch.stack([self._log_ratios(costs, bins, bins.config_bins) for costs in by_trust]))
        return level + torch.cat(ratios, dim=1).cpu().numpy()

    @torch.inference_mode()
    def parts(self, pair: Graph) -> list[Part]:
        features = self.features_of(pair)
        if not len(features.site_nodes):
            return []
        (states,) = features.states(np.arange(2), len(self.layers))
        (costs,) = self._trusted_costs(features, states, self.trust.of(self.places(features))[None], None)
        before, after = self._log_ratios(costs, bins := states.shared.bins, bins.config_bins).tolist()
        by_site = costs.cpu().double().numpy()[bins.states_of_outputs()]
        return site_parts(pair, features, by_site, after - before, len(self.layers))

    def configs_a_step(self, features: LayoutFeatures) -> int:
        """Further configs bring few further states. Up to a size, a step therefore takes a quarter of them or more."""
        configs = len(features.options)
        wanted = 4 * _CONFIGS_A_STEP if configs <= 16 * _CONFIGS_A_STEP else _CONFIGS_A_STEP
        if not len(features.site_nodes):
            return wanted
        classes = len(features.refinement(len(self.layers)).colourings[-1].dependency_set)
        return max(min(wanted, _CLASSES_TIMES_CONFIGS // classes), 16)

    @classmethod
    def default_settings(cls, data: Sequence[ExampleSummary]) -> dict[str, Any]:
        return {"width": 64} if len(data) >= _MANY_GRAPHS else {}

    def recipe(self, data: Sequence[ExampleSummary], from_scratch: bool) -> Recipe:
        return Recipe(
            steps=round(_STEPS_OF_ONE_GRAPH * math.sqrt(len(data))),
            learning_rate=(6e-3 if from_scratch else 3e-3) * min(32 / self.settings["width"], 1) ** 0.5,
            weight_decay=0.3,
            resolution=0.3,
            averaging=0.995,
            settles=True,
            open_ended=True,
        )


def _as_searched(costs: Tensor, bounds: Tensor) -> Tensor:
    room, suspicion = bounds.unbind(dim=1)
    return costs / (1 + costs.abs() / room) + suspicion


def _level(scores: Tensor) -> Tensor:
    return scores.topk(math.ceil(len(scores) / 4), largest=False).values.mean()
