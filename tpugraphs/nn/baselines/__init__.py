"""The architectures that `gnn` is compared with.

analytical.py   `physical`: the analytical model alone.
sage.py         `sage`: GraphSAGE, run once for each config, as in the published models.
trees.py        `trees`: gradient boosting on each config's totals.
untrained.py    `analytic`, which adds up simple costs, and `random`.
handmade/       Those simple costs and totals.
"""
