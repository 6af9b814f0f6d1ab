"""Estimating what each option of a layout graph costs, by a robust regression of log runtime on the options.

The regression assumes that the effects of options add up. It minimises Huber's loss by iteratively reweighted least
squares (Huber, "Robust Estimation of a Location Parameter", 1964).

An array of shape (options,) holds the options of all knobs end to end: option `j` of knob `i` is at
`knobs.option_starts[i] + j`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import NodeLayouts
from tpugraphs.graph.opcodes import OPCODES

_SAMPLE_SIZE = 4000
# The sample grows until each option is in this many configs, or in all that have it.
_MIN_CONFIGS_PER_OPTION = 25
_MAX_ITERATIONS = 20
# Huber's usual threshold of 1.345 standard deviations, in median absolute residuals.
_HUBER_THRESHOLD = 1.345 / 0.6745
# The difference in log runtime between two measurements of one config.
_MEASUREMENT_NOISE = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class OptionSample:
    """Enough of a graph's configs to fit every option, and few enough for a report to keep a sample of each graph.

    Attributes:
        knobs: The graph's knobs, with the options of the sampled configs only.
        opcodes: (configurable nodes,) the opcode of each.
        counts: (options,) how many of the evaluated configs, sampled or not, have each option.
        references: (knobs,) the option that effects are relative to: the compiler's default if it is known and used,
            and else the most common option.
        log_runtimes: (sample,) the logs of the measured runtimes.
        scores: (sample,) the model's scores.
    """

    knobs: Knobs
    opcodes: np.ndarray
    counts: np.ndarray
    references: np.ndarray
    log_runtimes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, graph: LayoutGraph, scores: np.ndarray, indices: np.ndarray | slice = slice(None)) -> Self:
        """Draw a seeded sample of a graph's configs in which rare options are well represented.

        Args:
            graph: A labelled layout graph.
            scores: (configs,) a score for each of the graph's configs.
            indices: The configs to sample from.

        Returns:
            The sample, which does not refer to the graph.
        """
        knobs = graph.knobs
        shuffled = np.random.default_rng(0).permutation(np.arange(graph.num_configs)[indices])
        default_options = None if graph.default_config is None else knobs.options[graph.default_config]
        is_sampled = np.arange(len(shuffled)) < _SAMPLE_SIZE
        counts: list[int] = []
        references = []
        for knob, options in enumerate(knobs.options[shuffled].T):
            total_counts = np.bincount(options, minlength=knobs.option_counts[knob])
            sampled_counts = np.bincount(options[is_sampled], minlength=len(total_counts))
            for rare_option in np.flatnonzero(sampled_counts < _MIN_CONFIGS_PER_OPTION):
                configs_with_option = np.flatnonzero(options == rare_option)
                is_sampled[configs_with_option[:_MIN_CONFIGS_PER_OPTION]] = True
            counts.extend(total_counts)
            if default_options is not None and total_counts[default_options[knob]]:
                references.append(default_options[knob])
            else:
                references.append(total_counts.argmax())
        sample = shuffled[is_sampled]
        return cls(
            knobs=knobs.with_options(knobs.options[sample]),
            opcodes=graph.program.node_opcode[knobs.node_ids],
            counts=np.array(counts, dtype=np.int64),
            references=np.array(references, dtype=np.int64),
            log_runtimes=np.log(graph.runtimes[sample]),
            scores=scores[sample],
        )

    def nodes(self, knob: int) -> list[int]:
        """Return the nodes whose layouts a knob sets.

        Args:
            knob: The knob's index.

        Returns:
            Node ids in the graph.
        """
        return self.knobs.node_ids[self.knobs.knob_of_node == knob].tolist()

    def ops(self, knob: int) -> list[str]:
        """Return the opcodes of a knob's nodes.

        Args:
            knob: The knob's index.

        Returns:
            A name such as "dot" for each of `nodes(knob)`.
        """
        return [OPCODES[opcode] for opcode in self.opcodes[self.knobs.knob_of_node == knob]]

    def layouts(self, knob: int, option: int) -> NodeLayouts:
        """Return the layouts that an option sets at the first node of its knob.

        Args:
            knob: The knob's index.
            option: The option's index within that knob.

        Returns:
            The layouts of the node's output, input and kernel.
        """
        first_choice = self.knobs.choice_starts[self.knobs.knob_of_node == knob][0]
        return NodeLayouts.decode(self.knobs.slots[first_choice + option])

    def fit(self) -> tuple[np.ndarray, np.ndarray]:
        """Fit each option's effect on the log runtime and on the score.

        Huber's weights discount the configs whose runtime no sum of effects explains. The scores are fitted with the
        same weights, so that a model that predicts every runtime exactly has no misses.

        Returns:
            The (options,) measured effects and the (options,) predicted effects. A reference option has 0.
        """
        distinct_options, distinct_index = np.unique(self.knobs.options, axis=0, return_inverse=True)
        log_runtimes = _centred_group_means(self.log_runtimes, distinct_index.ravel())
        scores = _centred_group_means(self.scores, distinct_index.ravel())
        design = self._design_matrix(distinct_options)
        weights = _huber_weights(design, log_runtimes)
        measured = _weighted_least_squares(design, log_runtimes, weights)
        predicted = _weighted_least_squares(design, scores, weights)
        return measured[:-1], predicted[:-1]  # without the intercept

    def _design_matrix(self, options: np.ndarray) -> Any:
        """Return a sparse (configs, options + 1) matrix: one-hot options without the references, and an intercept."""
        from scipy.sparse import csr_matrix, hstack

        configs, knobs = np.nonzero(options != self.references)
        columns = self.knobs.option_starts[knobs] + options[configs, knobs]
        one_hot = csr_matrix((np.ones(len(configs)), (configs, columns)), (len(options), len(self.counts)))
        intercept = csr_matrix(np.ones((len(options), 1)))
        return hstack([one_hot, intercept], format="csr")


def _centred_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract the median, and average over the repeats of each config."""
    return np.bincount(groups, values - np.median(values)) / np.bincount(groups)


def _huber_weights(design: Any, targets: np.ndarray) -> np.ndarray:
    """Return each row's weight after iteratively reweighted least squares."""
    weights = np.ones(len(targets))
    for _ in range(_MAX_ITERATIONS):
        residuals = np.abs(targets - design @ _weighted_least_squares(design, targets, weights))
        threshold = _HUBER_THRESHOLD * max(float(np.median(residuals)), _MEASUREMENT_NOISE)
        last_weights = weights
        weights = threshold / np.maximum(residuals, threshold)
        if np.allclose(weights, last_weights, rtol=0.02, atol=0):
            break
    return weights


def _weighted_least_squares(design: Any, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients. Options that only occur together share their effect equally; an unused one gets 0."""
    from scipy.sparse import diags
    from scipy.sparse.linalg import lsmr

    row_scales = np.sqrt(weights)
    # Columns of unit norm make the solver converge as fast on rare options as on common ones.
    column_scales = 1 / np.sqrt((design.T @ weights).clip(min=1e-12))
    scaled_design = diags(row_scales) @ design @ diags(column_scales)
    return column_scales * lsmr(scaled_design, row_scales * targets, atol=1e-9, btol=1e-9, maxiter=1000)[0]
