"""The README's picture: python -m scripts.picture"""

from matplotlib.figure import Figure

import tpugraphs as tg
from scripts.accuracies.programs import COMPILES
from scripts.recipes import REPOSITORY
from scripts.tuning_programs import graph_convolution

if __name__ == "__main__":
    function, arguments = graph_convolution()
    tuner = tg.Tuner(tg.from_jax(function, *arguments))
    with tg.xla.Estimator(function, *arguments) as estimate:
        for _ in range(COMPILES):
            config = tuner.ask()
            tuner.tell(config, estimate(config))
    figure = Figure((10, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    tg.plots.tuning(tuner, left)
    tg.plots.explanation(tg.explain(tuner.model, tuner.graph, tuner.best.config), right)
    left.set_title("Looking for a faster layout", loc="left")
    right.set_title("Why the best is faster than the default", loc="left")
    figure.savefig(REPOSITORY / "docs" / "tuning.png", dpi=100)
