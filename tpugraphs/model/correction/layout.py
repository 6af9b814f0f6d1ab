"""The correction of a layout graph: a sparse regression of times on effects, whose prior is the scorer's.

Costs add up in seconds, so the regression is on runtimes over a typical one, not on their logs. What the scorer
says beyond its effects, which is how knobs act together, is the **remainder**, and is one more column.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction import priors
from tpugraphs.model.correction.effects import Design
from tpugraphs.model.correction.probing import Probes
from tpugraphs.model.correction.scales import scales, to_logs, to_times
from tpugraphs.model.correction.sparse import Data, Posterior

# The quantile of the measurements that stands for a config with no slow option.
_TYPICAL = 0.25
# Two stages of noise whose posteriors are this far below the best end the search.
_HOPELESS = 30


@dataclass(frozen=True)
class _Prior:
    """The scorer's view, as times over that of a typical config."""

    probes: Probes
    scale: float
    typical_score: float

    def times(self, scores: np.ndarray) -> np.ndarray:
        return to_times(self.scale * (scores - self.typical_score))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.probes.sizes(self.times(self.probes.scores))

    @cached_property
    def level(self) -> float:
        """The time of a config that pays no effect."""
        paid = self.probes.design.totals(self.probes.centre[None], self.sizes)
        return float(self.times(np.array(self.probes.centre_score)) - paid[0])

    def remainder(self, scores: np.ndarray, paid: np.ndarray) -> np.ndarray:
        remainder = self.times(scores) - paid - self.level
        return remainder * (np.abs(remainder) >= priors.RESOLUTION)


@dataclass(frozen=True)
class _Groups:
    """Effects that the measurements cannot tell apart are fitted as one, and share the result."""

    seen: np.ndarray  # the effects that some measured configs pay, and some do not
    group: np.ndarray  # (seen,)
    share: np.ndarray  # (seen,)
    leaders: np.ndarray  # (groups,): one effect of each
    sizes: np.ndarray  # (groups,)
    doubt: np.ndarray  # (groups,)

    @classmethod
    def of(cls, rows: np.ndarray, sizes: np.ndarray, doubt: np.ndarray) -> Self:
        paid = rows > 0
        seen = np.flatnonzero(paid.any(axis=0) & ~paid.all(axis=0))
        first, group = distinct_rows(np.packbits(paid[:, seen], axis=0).T)
        total, doubt = np.bincount(group, sizes[seen], len(first)), doubt[seen]
        # A cost that the scorer foresaw is scaled. A new one goes to the effects that were most in doubt.
        stakes = np.where(total[group] >= priors.RESOLUTION, sizes[seen], doubt**3)
        share = stakes / np.bincount(group, stakes)[group]
        return cls(seen, group, share, seen[first], total, np.bincount(group, doubt, len(first)))


@dataclass(frozen=True)
class _Regression:
    """Its columns are the groups, then the remainder over `remainder_unit`, then the suspected outliers."""

    groups: _Groups
    remainder_unit: float
    posterior: Posterior
    noise: priors.Noise
    spread: float  # how far a measured time typically is from the median

    @classmethod
    def of(cls, prior: _Prior, rows: np.ndarray, scores: np.ndarray, times: np.ndarray) -> Self:
        groups = _Groups.of(rows, prior.sizes, priors.doubts(prior.probes.effects))
        remainder = prior.remainder(scores, rows @ prior.sizes)
        unit = max(np.abs(remainder).max(), priors.RESOLUTION)
        suspects = np.argsort(-times, kind="stable")[: priors.SUSPECTS]
        outliers = (np.arange(len(times))[:, None] == suspects) * times[suspects]
        columns = np.c_[rows[:, groups.leaders], remainder / unit, outliers]
        states = priors.states(
            np.r_[groups.sizes, unit, np.zeros(len(suspects))],
            np.r_[groups.doubt, 0, np.full(len(suspects), priors.OUTLIER_DOUBT)],
        )
        background = np.r_[groups.doubt, np.zeros(1 + len(suspects))]
        background /= background @ columns.var(axis=0) or 1
        spread = float(np.median(np.abs(times - np.median(times))))
        chosen, fits = states.log_chance.argmax(axis=1), []
        for noise in priors.NOISE_STAGES:
            data = Data.of(columns, times, noise.of(times), noise.background**2 * background)
            fits.append(cls(groups, unit, Posterior(data, states, chosen).climbed(), noise, spread))
            # A background hides effects that the next stage should start with.
            if not noise.background:
                chosen = fits[-1].posterior.chosen
            if max(fit.log_chance for fit in fits[-2:]) < max(fit.log_chance for fit in fits) - _HOPELESS:
                break
        return max(fits, key=lambda fit: fit.log_chance)

    @property
    def log_chance(self) -> float:
        return self.posterior.log_chance + self.noise.log_chance

    @property
    def ambiguity(self) -> float:
        """Where it takes nearly an effect for each measurement to explain them, other readings would do as well."""
        return self.spread * min(self.posterior.freedom_used, 1) ** 2

    def columns(self, rows: np.ndarray, remainder: np.ndarray) -> np.ndarray:
        """Other configs' columns. They are no outliers."""
        groups = self.groups
        columns = np.zeros((len(self.posterior.chosen), len(rows)))
        order = np.argsort(groups.group, kind="stable")
        starts = np.searchsorted(groups.group[order], np.arange(len(groups.sizes)))
        columns[: len(starts)] = np.add.reduceat(rows.T[groups.seen[order]] * groups.share[order, None], starts)
        columns[len(starts)] = remainder / self.remainder_unit
        return columns.T


@dataclass(frozen=True)
class LayoutCorrection:
    """A config's time is `level`, the `sizes` of the effects that it pays, and `trust` times the remainder."""

    prior: _Prior
    regression: _Regression | None
    usual_row: np.ndarray  # how much of each effect the measured configs pay
    sizes: np.ndarray
    level: float
    trust: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, probes: Probes, options: np.ndarray, scores: np.ndarray, runtimes: np.ndarray) -> Self:
        """For measured rows of the probed knobs' options, with the scorer's scores of them."""
        if not len(runtimes):
            prior = _Prior(probes, 1.0, probes.centre_score)
            return cls(prior, None, probes.design.rows(probes.centre[None])[0], prior.sizes, prior.level)
        if (options == options[0]).all():  # repeats of one config give its runtime, and say nothing of the others
            options, scores, runtimes = options[:1], scores[:1], np.median(runtimes, keepdims=True)
        order = np.lexsort((scores, runtimes))
        rows, scores, runtimes = probes.design.rows(options[order]), scores[order], runtimes[order]
        typical, fits = np.quantile(runtimes, _TYPICAL), []
        for scale, log_chance in scales(scores, runtimes):
            prior = _Prior(probes, scale, float(np.quantile(scores, _TYPICAL)))
            regression = _Regression.of(prior, rows, scores, runtimes / typical)
            fits.append((log_chance + regression.log_chance, prior, regression))
        _, prior, regression = max(fits, key=lambda fit: fit[0])
        unfitted = cls(prior, regression, rows.mean(axis=0), prior.sizes, prior.level, offset=float(np.log(typical)))
        return unfitted._with(prior.sizes, regression.posterior.sizes())

    def _with(self, unseen_sizes: np.ndarray, fitted: np.ndarray) -> Self:
        assert self.regression
        groups, sizes = self.regression.groups, unseen_sizes.copy()
        sizes[groups.seen] = fitted[groups.group] * groups.share
        level = self.regression.posterior.data.level(fitted) - sizes[self.usual_row == 1].sum()
        trust = fitted[len(groups.sizes)] / self.regression.remainder_unit
        return replace(self, sizes=sizes, level=level, trust=trust)

    def drawn(self, random: np.random.Generator) -> Self:
        """A draw from near the posterior: the states' chances are perturbed, and sizes are drawn given the states."""
        states = priors.states(self.prior.sizes, priors.doubts(self.prior.probes.effects)).perturbed(random)
        mean, variance, _ = states.at(states.log_chance.argmax(axis=1))
        sizes = random.normal(mean, np.sqrt(variance))
        # What the scorer finds costly may turn out free, but is not where a gain is looked for.
        sizes = np.where(self.prior.sizes >= priors.RESOLUTION, np.abs(sizes), sizes + self.prior.sizes)
        if not self.regression:
            return replace(self, sizes=sizes)
        fitted = self.regression.posterior
        posterior = Posterior(fitted.data, fitted.states.perturbed(random), fitted.chosen).climbed()
        return self._with(sizes, posterior.sizes(random))

    def _design(self, graph: Graph) -> Design:
        assert isinstance(graph, LayoutGraph)
        own = self.prior.probes.design
        return own if graph.knobs.slots is own.knobs.slots else Design(self.prior.probes.effects, graph.knobs)

    def _remainders(self, design: Design, options: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the scorer has them, and as corrected. A layout that the fit never met keeps the scorer's word."""
        remainder = self.prior.remainder(scores, design.totals(options, self.prior.sizes))
        return remainder, remainder * np.where(design.has_new_terms(options), 1, self.trust)

    def _times(self, design: Design, options: np.ndarray, scores: np.ndarray) -> np.ndarray:
        times = self.level + design.totals(options, self.sizes) + self._remainders(design, options, scores)[1]
        return times.round(12)  # so that the order of a sum breaks no tie

    def scores(self, graph: Graph, prior_scores: np.ndarray) -> np.ndarray:
        if not self.regression and self.sizes is self.prior.sizes:
            return prior_scores
        return to_logs(self._times(self._design(graph), graph.config_rows, prior_scores))

    def deviation(self, graph: Graph, prior_scores: np.ndarray, doubt: float = 1.0) -> np.ndarray:
        design, options = self._design(graph), graph.config_rows
        times = self._times(design, options, prior_scores)
        remainder = self._remainders(design, options, prior_scores)[0]
        unseen = priors.states(self.prior.sizes, priors.doubts(self.prior.probes.effects)).spread_about(self.sizes)
        unseen *= doubt**2
        if self.regression:
            unseen[self.regression.groups.seen] = 0
            variances = self.regression.noise.of(times) ** 2 + self.regression.ambiguity**2
            variances += (remainder * design.has_new_terms(options)) ** 2
        else:
            variances = (doubt * remainder) ** 2 + priors.RESOLUTION**2
        for block in design.blocks(options):
            rows = design.rows(options[block])
            variances[block] += (rows - self.usual_row) ** 2 @ unseen
            if self.regression:
                variances[block] += self.regression.posterior.variances(self.regression.columns(rows, remainder[block]))
        return to_logs(times + np.sqrt(variances)) - to_logs(times)

    def split(
        self, pair: Graph, prior_scores: np.ndarray, prior_by_node: Mapping[int, float] | None = None
    ) -> dict[tuple[int, ...], float]:
        """The second config's corrected score less the first's, by node, by two nodes, and by none: `()`.

        Where nodes move together, a cost that the scorer foresaw is shared out as in `prior_by_node`, its own
        split of the difference. Any other cost is shared by the sizes of the nodes' tensors.
        """
        design, effects = self._design(pair), self.prior.probes.effects
        before, after = effects.paid_causes(design.knobs, pair.config_rows)
        changed = np.flatnonzero((before != after) & (self.sizes[effects.effect] != 0))
        effect, nodes, paid = effects.effect[changed], effects.nodes[changed].tolist(), after[changed]
        shares = effects.share[changed]
        blamed = np.array([abs((prior_by_node or {}).get(node, 0)) for node, _ in nodes])
        stakes = blamed * (self.prior.sizes[effect] >= priors.RESOLUTION) + 1e-12 * shares
        side = 2 * effect + paid
        shares = np.bincount(side, shares)[side] * stakes / np.bincount(side, stakes)[side]

        parts: dict[tuple[int, ...], float] = defaultdict(float)
        for pair_of_nodes, time in zip(nodes, self.sizes[effect] * shares * np.where(paid, 1, -1), strict=True):
            parts[tuple(sorted(set(pair_of_nodes)))] += time
        parts[()] = np.diff(self._remainders(design, pair.config_rows, prior_scores)[1])[0]
        # The logarithmic mean turns differences of times into exact shares of the difference of their logs.
        times = self._times(design, pair.config_rows, prior_scores)
        times[1] += 1e-9 * (abs(times[1] - times[0]) < 1e-9)
        per_time = (np.diff(to_logs(times)) / np.diff(times))[0]
        return {owners: float(time * per_time) for owners, time in parts.items() if time}
