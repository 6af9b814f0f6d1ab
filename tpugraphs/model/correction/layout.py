"""The correction of a layout graph: a sparse regression of measured times on effects, with the scorer as its prior.

Costs add up in seconds, so the regression is not on log runtimes. It is on **times**: runtimes divided by a typical
config's. The model of a config is

    time = intercept + sum of the sizes of its active effects + remainder_coefficient * remainder

The **remainder** is what the scorer predicts beyond the sum of its effect sizes, which is how knobs interact.
`effects.py` defines the effects.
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
from tpugraphs.model.correction.effects import DesignMatrix
from tpugraphs.model.correction.probing import Probes
from tpugraphs.model.correction.sparse import Posterior, SpikeAndSlab, WhitenedData

# The quantile of the measurements that stands for a config with no slow option.
_TYPICAL_QUANTILE = 0.25
# Annealing stops once two noise stages in a row are this far below the best log posterior.
_EARLY_STOP_MARGIN = 30
# Beyond these log times, `exp` is continued along its tangent, so that scores of any scale keep their order.
_MIN_LOG_TIME = -3.0
_MAX_LOG_TIME = 5.0


@dataclass(frozen=True)
class LayoutCorrection:
    """A scorer's scores of one layout program, corrected by measurements. Make one with `fit`.

    Attributes:
        prior: The scorer's prediction, in terms of effects.
        regression: The fit to the measurements, or None if there are none.
        mean_row: (effects,) the mean activation of each effect in the measured configs.
        sizes: (effects,) the time that each effect adds.
        intercept: The time of a config with no active effect.
        remainder_coefficient: The regression coefficient of the remainder: 1 takes the scorer's as it is.
        offset: The log of the typical runtime, so that `exp(score + offset)` is in the measurements' unit.
    """

    prior: "_ScorerPrior"
    regression: "_EffectRegression | None"
    mean_row: np.ndarray
    sizes: np.ndarray
    intercept: float
    remainder_coefficient: float = 1.0
    offset: float = 0.0

    @classmethod
    def fit(cls, probes: Probes, options: np.ndarray, scores: np.ndarray, runtimes: np.ndarray) -> Self:
        """Fit the regression at each plausible scale of the scorer, and keep the likeliest.

        Args:
            probes: The scorer's probes of the graph.
            options: (measurements, knobs) the measured configs, as options of the probed knobs.
            scores: (measurements,) their uncorrected scores.
            runtimes: (measurements,) their runtimes, in any one unit.

        Returns:
            The correction at the posterior mean. With no measurements, it leaves the scores as they are.
        """
        if not len(runtimes):
            prior = _ScorerPrior(probes, 1.0, probes.centre_score)
            return cls(prior, None, probes.design.rows(probes.centre[None])[0], prior.sizes, prior.intercept)
        if (options == options[0]).all():
            # Repeats of one config give its runtime, and say nothing of the others.
            options = options[:1]
            scores = scores[:1]
            runtimes = np.median(runtimes, keepdims=True)
        order = np.lexsort((scores, runtimes))
        rows = probes.design.rows(options[order])
        scores = scores[order]
        runtimes = runtimes[order]
        typical_runtime = np.quantile(runtimes, _TYPICAL_QUANTILE)
        typical_score = float(np.quantile(scores, _TYPICAL_QUANTILE))

        fits = []
        for scale, log_prob in priors.candidate_scales(scores, runtimes):
            prior = _ScorerPrior(probes, scale, typical_score)
            regression = _EffectRegression.fit(prior, rows, scores, runtimes / typical_runtime)
            fits.append((log_prob + regression.log_prob, prior, regression))
        _, prior, regression = max(fits, key=lambda fit: fit[0])

        offset = float(np.log(typical_runtime))
        at_prior = cls(prior, regression, rows.mean(axis=0), prior.sizes, prior.intercept, offset=offset)
        return at_prior._with_coefficients(prior.sizes, regression.posterior.coefficients())

    def scores(self, graph: Graph, uncorrected: np.ndarray) -> np.ndarray:
        """Correct the scores of a graph's configs.

        Args:
            graph: Any graph of the measured program.
            uncorrected: (configs,) the scorer's scores of it.

        Returns:
            (configs,) scores in log runtime, less `offset`.
        """
        if self.regression is None and self.sizes is self.prior.sizes:
            return uncorrected
        return _to_log_times(self._times(self._design(graph), graph.config_rows, uncorrected))

    def uncertainty(self, graph: Graph, uncorrected: np.ndarray, error_scale: float = 1.0) -> np.ndarray:
        """Estimate the standard deviation of each corrected score's error.

        Args:
            graph: Any graph of the measured program.
            uncorrected: (configs,) the scorer's scores of it.
            error_scale: A factor on the scorer's errors in what was not measured, as `CostModel.doubt` gives.

        Returns:
            (configs,), in log runtime.
        """
        design = self._design(graph)
        options = graph.config_rows
        times = self._times(design, options, uncorrected)
        remainder = self._scorer_remainder(design, options, uncorrected)
        regression = self.regression

        # An effect that the measurements do not cover keeps its prior variance.
        effect_variances = self.prior.size_prior().mean_squared_distance(self.sizes)
        effect_variances *= error_scale**2
        if regression is None:
            variances = (error_scale * remainder) ** 2 + priors.RESOLUTION**2
        else:
            effect_variances[regression.groups.observed] = 0
            variances = regression.noise.std(times) ** 2 + regression.ambiguity**2
            variances += (remainder * design.has_new_assignments(options)) ** 2
        for block in design.blocks(options):
            rows = design.rows(options[block])
            variances[block] += (rows - self.mean_row) ** 2 @ effect_variances
            if regression is not None:
                variances[block] += regression.predictive_variances(rows, remainder[block])
        return _to_log_times(times + np.sqrt(variances)) - _to_log_times(times)

    def sample(self, rng: np.random.Generator) -> Self:
        """Draw a correction from near the posterior, for Thompson sampling.

        The components are chosen under perturbed prior weights, and the sizes are drawn given the components.

        Args:
            rng: The source of the draw.

        Returns:
            A correction whose `scores` are one plausible truth.
        """
        perturbed = self.prior.size_prior().perturbed(rng)
        mean, variance, _ = perturbed.at(perturbed.log_prob.argmax(axis=1))
        sizes = rng.normal(mean, np.sqrt(variance))
        # What the scorer finds costly may turn out free, but is not where a gain is looked for.
        sizes = np.where(self.prior.sizes >= priors.RESOLUTION, np.abs(sizes), sizes + self.prior.sizes)
        if self.regression is None:
            return replace(self, sizes=sizes)
        fitted = self.regression.posterior
        posterior = Posterior(fitted.data, fitted.prior.perturbed(rng), fitted.components).optimized()
        return self._with_coefficients(sizes, posterior.coefficients(rng))

    def split(
        self, pair: Graph, uncorrected: np.ndarray, uncorrected_by_node: Mapping[int, float] | None = None
    ) -> dict[tuple[int, ...], float]:
        """Split the difference between two configs' corrected scores among the nodes that cause it.

        Args:
            pair: A graph of two configs. The difference is the second's score less the first's.
            uncorrected: (2,) the scorer's scores of them.
            uncorrected_by_node: The scorer's split of its difference. Where nodes are tied, a cost that the scorer
                predicted is shared in these proportions. Any other cost is shared by the sizes of the nodes' tensors.

        Returns:
            The nonzero costs in log runtime, which add up to the difference. A key is one node id, two whose layouts
            disagree, or `()` for the remainder.
        """
        design = self._design(pair)
        options = pair.config_rows
        time_by_nodes = self._time_changes_by_nodes(design, options, uncorrected_by_node or {})
        time_by_nodes[()] = np.diff(self._corrected_remainder(design, options, uncorrected))[0]

        # The logarithmic mean turns differences of times into exact shares of the difference of their logs.
        times = self._times(design, options, uncorrected)
        if abs(times[1] - times[0]) < 1e-9:
            times[1] += 1e-9
        log_per_time = (np.diff(_to_log_times(times)) / np.diff(times))[0]
        return {nodes: float(time * log_per_time) for nodes, time in time_by_nodes.items() if time}

    def _time_changes_by_nodes(
        self, design: DesignMatrix, options: np.ndarray, uncorrected_by_node: Mapping[int, float]
    ) -> dict[tuple[int, ...], float]:
        """Sum, by their nodes, the time that the causes add from the first of two configs to the second."""
        effects = self.prior.probes.effects
        before, after = effects.active_causes(design.knobs, options)
        changed = np.flatnonzero((before != after) & (self.sizes[effects.effect_of_cause] != 0))
        effect = effects.effect_of_cause[changed]
        cause_nodes = effects.cause_nodes[changed].tolist()
        is_activated = after[changed]
        shares = effects.cause_shares[changed]

        # The causes of one effect that change in one direction pool their shares, and divide them by these weights.
        scorer_costs = np.array([abs(uncorrected_by_node.get(node, 0)) for node, _ in cause_nodes])
        weights = scorer_costs * (self.prior.sizes[effect] >= priors.RESOLUTION) + 1e-12 * shares
        pool = 2 * effect + is_activated
        shares = np.bincount(pool, shares)[pool] * weights / np.bincount(pool, weights)[pool]

        time_changes = self.sizes[effect] * shares * np.where(is_activated, 1, -1)
        time_by_nodes: dict[tuple[int, ...], float] = defaultdict(float)
        for nodes, time in zip(cause_nodes, time_changes, strict=True):
            time_by_nodes[tuple(sorted(set(nodes)))] += time
        return time_by_nodes

    def _with_coefficients(self, unobserved_sizes: np.ndarray, coefficients: np.ndarray) -> Self:
        """Take the observed effects' sizes from the regression's coefficients, and the others' from the given sizes."""
        assert self.regression
        groups = self.regression.groups
        sizes = unobserved_sizes.copy()
        sizes[groups.observed] = coefficients[groups.group_of_effect] * groups.shares
        # The regression's intercept includes the effects that are active in every measurement.
        intercept = self.regression.posterior.data.intercept(coefficients) - sizes[self.mean_row == 1].sum()
        remainder_coefficient = coefficients[len(groups.sizes)] / self.regression.remainder_unit
        return replace(self, sizes=sizes, intercept=intercept, remainder_coefficient=remainder_coefficient)

    def _design(self, graph: Graph) -> DesignMatrix:
        assert isinstance(graph, LayoutGraph)
        probes = self.prior.probes
        if graph.knobs.slots is probes.design.knobs.slots:
            return probes.design
        return DesignMatrix(probes.effects, graph.knobs)

    def _scorer_remainder(self, design: DesignMatrix, options: np.ndarray, uncorrected: np.ndarray) -> np.ndarray:
        return self.prior.remainder(uncorrected, design.totals(options, self.prior.sizes))

    def _corrected_remainder(self, design: DesignMatrix, options: np.ndarray, uncorrected: np.ndarray) -> np.ndarray:
        """Scale the scorer's remainder, except in a config with a layout that the fit never met."""
        coefficients = np.where(design.has_new_assignments(options), 1, self.remainder_coefficient)
        return self._scorer_remainder(design, options, uncorrected) * coefficients

    def _times(self, design: DesignMatrix, options: np.ndarray, uncorrected: np.ndarray) -> np.ndarray:
        """Evaluate the model at the top of this file."""
        effect_totals = design.totals(options, self.sizes)
        times = self.intercept + effect_totals + self._corrected_remainder(design, options, uncorrected)
        return times.round(12)  # So that the order of a sum breaks no tie.


@dataclass(frozen=True)
class _ScorerPrior:
    """The scorer's prediction as times: an intercept, a size for each effect, and a remainder.

    Attributes:
        probes: The scorer's probes of the graph.
        scale: The factor that turns a difference of scores into one of log runtimes.
        typical_score: The score whose time is 1.
    """

    probes: Probes
    scale: float
    typical_score: float

    def times(self, scores: np.ndarray) -> np.ndarray:
        """Convert uncorrected scores to times."""
        return _to_times(self.scale * (scores - self.typical_score))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The (effects,) sizes that the scorer predicts."""
        return self.probes.effect_sizes(self.times(self.probes.scores))

    @cached_property
    def intercept(self) -> float:
        """The time of a config with no active effect."""
        centre_total = self.probes.design.totals(self.probes.centre[None], self.sizes)
        return float(self.times(np.array(self.probes.centre_score)) - centre_total[0])

    def remainder(self, scores: np.ndarray, effect_totals: np.ndarray) -> np.ndarray:
        """Return each config's time beyond the intercept and its effects, or 0 where that is too small to measure."""
        remainder = self.times(scores) - effect_totals - self.intercept
        return remainder * (np.abs(remainder) >= priors.RESOLUTION)

    def size_prior(self) -> SpikeAndSlab:
        """Return the prior over the true sizes of all effects."""
        return priors.size_prior(self.sizes, priors.slab_weights(self.probes.effects))


@dataclass(frozen=True)
class _EffectGroups:
    """Groups of effects that the measurements cannot tell apart. Each is fitted as one column.

    Attributes:
        observed: (observed,) the effects that are active in some measured configs, but not in all.
        group_of_effect: (observed,) the group of each.
        shares: (observed,) each one's fraction of its group's fitted size.
        representatives: (groups,) one effect of each group.
        sizes: (groups,) the sum of the sizes that the scorer predicts.
        slab_weights: (groups,) the sum of the effects' slab weights.
    """

    observed: np.ndarray
    group_of_effect: np.ndarray
    shares: np.ndarray
    representatives: np.ndarray
    sizes: np.ndarray
    slab_weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, sizes: np.ndarray, slab_weights: np.ndarray) -> Self:
        """Group the effects by the (measurements, effects) `rows` that they are active in."""
        is_active = rows > 0
        observed = np.flatnonzero(is_active.any(axis=0) & ~is_active.all(axis=0))
        first, group = distinct_rows(np.packbits(is_active[:, observed], axis=0).T)
        group_sizes = np.bincount(group, sizes[observed], len(first))
        group_slab_weights = np.bincount(group, slab_weights[observed], len(first))
        # A cost that the scorer predicted is scaled. A new one goes mostly to the effects of the highest slab weight.
        weights = np.where(group_sizes[group] >= priors.RESOLUTION, sizes[observed], slab_weights[observed] ** 3)
        shares = weights / np.bincount(group, weights)[group]
        return cls(observed, group, shares, observed[first], group_sizes, group_slab_weights)


@dataclass(frozen=True)
class _EffectRegression:
    """The fitted regression. Its columns are the effect groups, the remainder, and one for each possible outlier.

    Attributes:
        groups: The first columns.
        remainder_unit: What the remainder's column is divided by.
        posterior: The posterior of all columns' coefficients.
        noise: The noise model that it was fitted under.
        spread: The median absolute deviation of the measured times.
    """

    groups: _EffectGroups
    remainder_unit: float
    posterior: Posterior
    noise: priors.NoiseModel
    spread: float

    @classmethod
    def fit(cls, prior: _ScorerPrior, rows: np.ndarray, scores: np.ndarray, times: np.ndarray) -> Self:
        """Fit measured `times`, given the configs' (measurements, effects) `rows` and uncorrected `scores`."""
        groups = _EffectGroups.of(rows, prior.sizes, priors.slab_weights(prior.probes.effects))
        remainder = prior.remainder(scores, rows @ prior.sizes)
        remainder_unit = max(np.abs(remainder).max(), priors.RESOLUTION)
        slowest = np.argsort(-times, kind="stable")[: priors.OUTLIER_CANDIDATES]
        outlier_columns = (np.arange(len(times))[:, None] == slowest) * times[slowest]
        columns = np.c_[rows[:, groups.representatives], remainder / remainder_unit, outlier_columns]

        size_prior = priors.size_prior(
            np.r_[groups.sizes, remainder_unit, np.zeros(len(slowest))],
            np.r_[groups.slab_weights, 0, np.full(len(slowest), priors.OUTLIER_SLAB_WEIGHT)],
        )
        # Only effects have a background. It is scaled so that all of it together adds a variance of 1 to the times.
        background = np.r_[groups.slab_weights, np.zeros(1 + len(slowest))]
        background /= background @ columns.var(axis=0) or 1
        spread = float(np.median(np.abs(times - np.median(times))))

        components = size_prior.log_prob.argmax(axis=1)
        fits = []
        for noise in priors.NOISE_STAGES:
            data = WhitenedData.of(columns, times, noise.std(times), noise.background**2 * background)
            posterior = Posterior(data, size_prior, components).optimized()
            fits.append(cls(groups, remainder_unit, posterior, noise, spread))
            # A stage with a background is no start for the next, as the background hides effects.
            if not noise.background:
                components = posterior.components
            log_probs = [fit.log_prob for fit in fits]
            if max(log_probs[-2:]) < max(log_probs) - _EARLY_STOP_MARGIN:
                break
        return max(fits, key=lambda fit: fit.log_prob)

    @property
    def log_prob(self) -> float:
        """The log posterior of the components and the noise model, up to a constant."""
        return self.posterior.log_prob + self.noise.log_prob

    @property
    def ambiguity(self) -> float:
        """An added std for overfitting: with nearly an effect for each measurement, other fits would do as well."""
        return self.spread * min(self.posterior.freedom_used, 1) ** 2

    def predictive_variances(self, rows: np.ndarray, remainder: np.ndarray) -> np.ndarray:
        """Return the posterior variance of new configs' times, from their (configs, effects) rows and remainders."""
        groups = self.groups
        num_groups = len(groups.sizes)
        order = np.argsort(groups.group_of_effect, kind="stable")
        group_starts = np.searchsorted(groups.group_of_effect[order], np.arange(num_groups))
        weighted_effects = rows.T[groups.observed[order]] * groups.shares[order, None]
        # The outliers' columns stay zero.
        columns = np.zeros((len(self.posterior.components), len(rows)))
        columns[:num_groups] = np.add.reduceat(weighted_effects, group_starts)
        columns[num_groups] = remainder / self.remainder_unit
        return self.posterior.predictive_variances(columns.T)


def _to_times(log_times: np.ndarray) -> np.ndarray:
    """Apply `exp`, continued linearly outside its range."""
    clipped = np.clip(log_times, _MIN_LOG_TIME, _MAX_LOG_TIME)
    return np.exp(clipped) * (1 + log_times - clipped)


def _to_log_times(times: np.ndarray) -> np.ndarray:
    """Return the inverse of `_to_times`.

    >>> _to_log_times(_to_times(np.array([-9.0, 0.5, 900.0]))).round(9).tolist()
    [-9.0, 0.5, 900.0]
    """
    clipped = np.clip(times, np.exp(_MIN_LOG_TIME), np.exp(_MAX_LOG_TIME))
    return np.log(clipped) + times / clipped - 1
