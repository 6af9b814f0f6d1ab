"""The networks. Start with `LayoutGNN.forward` in `layout.py`.

The default architecture, `gnn`, is two networks. Each embeds a graph's nodes, passes messages between them, and ends in
a ranking head that rescales the terms of the analytical model.

    layout.py, tile.py               The two networks, each with its embedding and its ranking head.
    layout_batch.py, tile_batch.py   The tensors that their `forward` takes.
    conv.py                          The message-passing layers.
    gate.py                          The gate, which falls back on the analytical model for unfamiliar graphs.
    recipes.py                       Default hyperparameters and batch sizes.
    parts.py                         How `explain` splits a difference of scores.
    features/                        From a graph to arrays, and the cache of those. It needs no torch.

What every architecture implements, and the other architectures:

    scorer.py                        `Scorer`: weights that score one kind of graph, layout or tile.
    network.py                       `Network`: a scorer that is trained by gradient descent.
    baselines/                       GraphSAGE, boosted trees, and scorers that learn nothing.
    custom/                          A user's layer and node features inside the default networks.
    unshared.py                      A user's whole PyG module.
    output_check.py                  The check that a user's code still fits its stored weights.
    stored_weights.py                The names under which a run stores weights.
    seeding.py                       Building a module without touching the caller's random numbers.

To try another layer, subclass `SharedGNN` (`custom/shared_gnn.py`); nothing here needs an edit. To ship it as an
architecture with a name, see `model/registry.py`.
"""
