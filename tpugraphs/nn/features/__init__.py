"""The arrays that models read of a graph, and the cache of them that training uses. Nothing here needs torch.

Read `examples.py` first. It defines `FeatureSet`, with which an architecture says what it reads, and `Example`, which
is a labelled graph as training sees it.

- `examples.py`: feature sets and training examples.
- `cache.py`: from a user's graphs or files to examples, through a cache of memory-mapped Arrow files.
- `layout.py`: the default layout network's graph around the sites, and its states under some configs.
- `layout_inputs.py`: the named inputs of that network, and the costs that it weighs.
- `search_prior.py`: how common each option is among the candidates of a genetic search.
- `tile.py`: the default tile network's features, and its named inputs.
- `nodes.py`: a dense feature matrix for each config, which `sage` and users' unshared modules read.
- `unshared.py`: that matrix together with the analytical model's costs, for an unshared module.
- `user_columns.py`: calling a user's `node_features`, and checking what it returns.

To give the default networks another input, add an entry to a table in `layout_inputs.py` or `tile.py`; the top of
`layout_inputs.py` says how. To give a new architecture other features, define a `FeatureSet`.
"""
