"""A user's parts of a network.

    shared_gnn.py          `SharedGNN`, which users subclass to give the default networks a layer or columns.
    user_class.py          A registered class: its settings, its instances and its `node_features`.
    layers.py              The adapters that run a user's PyG conv on shared states.
    checks.py              The trial of a subclass before it is trained.
    instance_settings.py   The constructor's arguments of a module that the user has trained.

A user's whole module, which runs once for each config, is in `nn/unshared.py`.
"""
