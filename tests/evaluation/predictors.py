"""Minimal predictors that several test files share."""

import numpy as np


class Oracle:
    """Predicts every runtime exactly, except that it ties all the configs of a graph named "flat"."""

    def predict(self, graph, search_prior=False):
        return np.zeros_like(graph.runtimes) if graph.name == "flat" else graph.runtimes


class FromFunction:
    """Has `predict(graph)` and nothing else, so it takes no search prior."""

    def __init__(self, function):
        self.predict = lambda graph: function(graph)


class Constant:
    def predict(self, graph):
        return np.zeros(graph.num_configs)
