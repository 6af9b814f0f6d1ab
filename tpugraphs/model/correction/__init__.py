"""Bayesian correction of a scorer's scores by measured runtimes of one program.

This is what `CostModel.update`, `CostModel.uncertainty` and the tuner run on. The scorer's scores are the prior, and
any function from a graph to scores will do, so the package needs no torch. Start with `fit.py`.

- `fit.py`: `fit_correction`, which fits the right correction for a graph's kind.
- `measurements.py`: the measured configs and runtimes of one program.
- `tile.py`: the correction of a tile graph, a Gaussian process on the scorer's residuals.
- `layout.py`: the correction of a layout graph, a sparse linear regression. It is built from the four files below.
- `effects.py`: the regression's features, called effects, and its design matrix.
- `probing.py`: the scorer's estimate of each effect, found by changing one knob at a time.
- `priors.py`: the priors over effect sizes, measurement noise and the scorer's scale.
- `sparse.py`: spike-and-slab regression in general, with nothing about TPUs in it.
"""
