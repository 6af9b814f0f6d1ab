"""`trees`: gradient-boosted trees on each config's totals of padding and copies."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.nn.baselines.handmade.tree_inputs import TreeInputs
from tpugraphs.nn.features.examples import Example, FeatureSet
from tpugraphs.nn.scorer import Scorer

# How many configs are sampled to train on: in all, and at most from one graph.
_ROWS = 40_000
_ROWS_PER_GRAPH = 2_000
# Room is kept for full trees.
_MAX_DEPTH = 12


class Trees(Scorer):
    """Trees that learn each config's rank within its graph, with equal weight for each graph.

    scikit-learn grows them. They are kept as (trees, nodes) arrays, since its own format is a pickle.

    Args:
        trees: The number of boosting rounds.
        depth: The depth of each tree.
    """

    arch = "trees"
    features = FeatureSet("trees", TreeInputs, TreeInputs)
    column: Tensor
    threshold: Tensor
    branches: Tensor
    value: Tensor

    def __init__(self, trees: int = 150, depth: int = 4) -> None:
        super().__init__(trees=check_integer("trees", trees, 1), depth=check_integer("depth", depth, 1, _MAX_DEPTH))
        size = (trees, 2 ** (depth + 1))
        self.register_buffer("column", torch.zeros(size, dtype=torch.int64))
        self.register_buffer("threshold", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("branches", torch.zeros((*size, 2), dtype=torch.int64))
        self.register_buffer("value", torch.zeros(size, dtype=torch.float64))

    @override
    def fit(self, examples: Sequence[Example], seed: int) -> None:
        from scipy.stats import rankdata
        from sklearn.ensemble import GradientBoostingRegressor

        random = np.random.default_rng(seed)
        count = int(np.clip(_ROWS // len(examples), 8, _ROWS_PER_GRAPH))
        inputs = []
        ranks = []
        for labelled in (example.read() for example in examples):
            rows = random.integers(len(labelled.log_runtimes), size=count)
            inputs.append(labelled.features.config_x[rows])
            ranks.append(rankdata(labelled.log_runtimes[rows]) / count)
        booster = GradientBoostingRegressor(
            n_estimators=self.settings["trees"],
            max_depth=self.settings["depth"],
            max_features=0.5,
            init="zero",
            random_state=seed,
        )
        booster.fit(np.concatenate(inputs), np.concatenate(ranks) - 0.5)
        for i, tree in enumerate(estimator.tree_ for estimator in booster.estimators_[:, 0]):
            children = np.c_[tree.children_left, tree.children_right]
            nodes = np.arange(tree.node_count)
            # A leaf is its own child, so that every walk can take the same number of steps.
            self.branches[i, nodes] = torch.tensor(np.where(children < 0, nodes[:, None], children))
            self.column[i, nodes] = torch.tensor(tree.feature.clip(0))
            self.threshold[i, nodes] = torch.tensor(tree.threshold.copy())
            self.value[i, nodes] = torch.tensor(tree.value[:, 0, 0] * booster.learning_rate)

    @override
    def score_features(self, features: TreeInputs, rows: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(rows))
        arrays = (buffer.numpy() for buffer in (self.column, self.threshold, self.branches, self.value))
        for column, threshold, children, value in zip(*arrays, strict=True):
            node = np.zeros(len(rows), dtype=np.int64)
            for _ in range(self.settings["depth"]):
                node = children[node, (features.config_x[rows, column[node]] > threshold[node]).astype(int)]
            scores += value[node]
        return scores
