"""The scale of trained scores: whether they differ as log runtimes do, and the factor that makes them."""

import math
from dataclasses import replace

import numpy as np

from tpugraphs.model.ensemble import Ensemble
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.scorer import Scorer

# The scale is measured on about so many graphs, and so many configs of each.
_GRAPHS = 8
_CONFIGS = 200
# Scores have the scale if their spread is within the first factor of the log runtimes', or within the second factor of
# how far off the start's was.
_MAX_MISFIT = 1.5
_MAX_GROWTH_OF_MISFIT = 1.1


def with_fitted_scales(ensemble: Ensemble, examples: list[Example]) -> Ensemble:
    """Weigh each scorer that is not calibrated so that its scores have the spread of log runtimes.

    Args:
        ensemble: Its scorers have just been trained.
        examples: Their training graphs.

    Returns:
        The ensemble with new weights.
    """
    if ensemble.is_blend:
        return replace(ensemble, members=tuple(with_fitted_scales(member, examples) for member in ensemble.members))
    weights = (
        weight if scorer.calibrated else _scale(scorer, examples) / len(ensemble.members)
        for scorer, weight in zip(ensemble.members, ensemble.weights, strict=True)
    )
    return replace(ensemble, weights=tuple(weights))


def has_reached_the_scale(trained: Scorer, start: Scorer, examples: list[Example]) -> bool:
    """Check a calibrated scorer. A loss may be least at the true scale and still not lead there, or have too few steps.

    Args:
        trained: The weights after the training.
        start: Those before it.
        examples: The training graphs.

    Returns:
        Whether the scores have about the spread of log runtimes, or are hardly further from it than the start's.
    """

    def misfit(scorer: Scorer) -> float:
        return abs(math.log(_scale(scorer, examples)))

    inherited = misfit(start) + math.log(_MAX_GROWTH_OF_MISFIT) if start.has_scale else 0
    return misfit(trained) <= max(math.log(_MAX_MISFIT), inherited)


def _scale(scorer: Scorer, examples: list[Example]) -> float:
    """Return the factor that gives scores the spread of log runtimes, on a typical training graph."""
    ratios = []
    for example in examples[:: 1 + len(examples) // _GRAPHS]:
        labelled = example.read()
        count = example.summary.configs
        rows = np.random.default_rng(0).choice(count, min(count, _CONFIGS), replace=False)
        score_spread = scorer.score_features(labelled.features, rows).std()
        runtime_spread = labelled.log_runtimes[rows].std()
        if score_spread > 0 and runtime_spread > 0:
            ratios.append(runtime_spread / score_spread)
    return float(np.median(ratios)) if ratios else 1.0
