"""`as_model`: a cost model from modules that the user's own loop has trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from torch import nn

from tpugraphs._base.errors import InputError, describe_error, wrong_type
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.loading import shipped
from tpugraphs.nn.custom.instance_settings import describe_module, settings_of
from tpugraphs.nn.custom.shared_gnn import SharedGNN
from tpugraphs.nn.custom.user_class import NUM_USER_COLUMNS
from tpugraphs.nn.features.cache import Graphs, examples_of, list_sources
from tpugraphs.nn.output_check import check_graph_of, record_outputs
from tpugraphs.nn.unshared import UnsharedNetwork
from tpugraphs.training.scale import with_fitted_scales
from tpugraphs.training.summaries import summarize

_BATCH_ATTRIBUTES = ("hops", "configs_a_step", "node_features")


def as_model(
    layout: nn.Module | None = None,
    tile: nn.Module | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    trained_on: Graphs = (),
) -> CostModel:
    """Turn modules that you trained on the batches of `loader` into a model, which can be saved as a run.

    A run builds a module anew from its class and its constructor's arguments. Those are found from the module's
    `hparams`, attributes and layers, and the copy is checked to give the same scores. The class's `hops`,
    `configs_a_step` and `node_features` make its batches, so they should be what your loader had.

    Args:
        layout: The module for layout graphs, on any device. It is copied, and not changed. Register its class first,
            or the run calls it MODULE:CLASS. With None, the shipped weights rank those graphs.
        tile: The same for tile graphs. It may be the same module.
        settings: Arguments of the constructor that cannot be found, by name. For two modules that differ, give
            `{"layout": {...}, "tile": {...}}`.
        trained_on: The graphs that you trained on, or their files. Reports then warn if they meet one again, the model
            card lists the data, and the scores are scaled to differ as log runtimes do.

    Returns:
        A model like one from `tg.train`.

    Raises:
        InputError: There is no module, it cannot score a batch, or no copy of it can be built.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import global_mean_pool
        >>> import tpugraphs as tg
        >>> class Pooled(torch.nn.Linear):
        ...     def __init__(self):
        ...         super().__init__(tg.pyg.NUM_FEATURES, 1)
        ...
        ...     def forward(self, batch):
        ...         return global_mean_pool(super().forward(batch.x), batch.batch)
        >>> tg.register("pooled", Pooled, overwrite=True)
        >>> "layout pooled" in repr(tg.pyg.as_model(layout=Pooled()))
        True
    """
    if layout is None and tile is None:
        raise InputError("as_model needs a module for layout, for tile, or for both")
    if not isinstance(settings, Mapping | None):
        raise wrong_type("settings as a dict, such as {'width': 16}", settings)
    graphs = list_sources(trained_on)
    ensembles = {}
    for kind, module in zip(KINDS, (layout, tile), strict=True):
        if module is None:
            ensembles[kind] = shipped().ensembles[kind]
        else:
            ensembles[kind] = _as_ensemble(_as_network(kind, module, _settings_for(kind, settings or {})), graphs)
    if graphs and not any(ensemble.provenance.trained_on for ensemble in ensembles.values() if not ensemble.shipped):
        given, other = KINDS if tile is None else KINDS[::-1]
        raise InputError(f"the module is given for {given}, but `trained_on` has only {other} graphs: say `{other}=`")
    return CostModel(ensembles)


def _settings_for(kind: Kind, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    is_by_kind = all(name in KINDS and isinstance(value, Mapping) for name, value in settings.items())
    return settings.get(kind, {}) if is_by_kind else settings


def _as_network(kind: Kind, module: nn.Module, stated: Mapping[str, Any]) -> UnsharedNetwork:
    """Build the network that a run would load, and give it the module's weights."""
    if not isinstance(module, nn.Module):
        raise wrong_type(f"a trained torch.nn.Module for {kind}", module)
    module = getattr(module, "_orig_mod", module)  # what `torch.compile` wraps
    if isinstance(module, SharedGNN):
        raise InputError(f"{type(module).__name__} is a SharedGNN, which holds no weights: `tg.train` trains those")
    _check_no_inner_batching(module)
    arch = registry.name_of(type(module))
    architecture = registry.architecture(arch, kind)
    user_class = architecture.user_class
    assert user_class
    settings = registry.settings_for(arch, kind, settings_of(module, user_class, stated))
    if user_class.has_columns:
        settings[NUM_USER_COLUMNS] = user_class.columns(settings, {}).of(check_graph_of(kind)).shape[1]
    network = cast(UnsharedNetwork, architecture.build(settings))
    network.batch_size = user_class.configs_a_step or 0

    arguments = user_class.arguments(network.settings)
    advice = "give its constructor's arguments as `settings`"
    if differences := describe_module(module) - describe_module(network.module):
        raise InputError(
            f"{arch} cannot be rebuilt: with {arguments}, it lacks this module's {min(differences)}; {advice}"
        )
    try:
        network.module.load_state_dict(module.state_dict())
    except RuntimeError as error:
        raise InputError(f"{arch} cannot be rebuilt with {arguments} ({describe_error(error)}); {advice}") from None
    if not network.scores_like(module):
        raise InputError(
            f"{arch} gives other scores once it is rebuilt with {arguments}; {advice}, and keep any other state with "
            "`register_buffer`"
        )
    record_outputs(network)
    return network


def _check_no_inner_batching(module: nn.Module) -> None:
    """Refuse a wrapper whose inner network says how its batches are made, as only the outer class is asked."""
    outer = type(module)
    for child in module.children():
        for name in _BATCH_ATTRIBUTES:
            if hasattr(type(child), name) and not hasattr(outer, name):
                raise InputError(
                    f"{type(child).__name__} has `{name}`, but {outer.__name__} makes the batches: give it `{name}` "
                    "too, or pass the inner network itself"
                )


def _as_ensemble(network: UnsharedNetwork, graphs: Graphs) -> Ensemble:
    """Note the training graphs of the network's kind. Only those can give its scores a scale."""
    features = replace(network.features, user_columns=network.user_columns)
    examples = [example for example in examples_of(graphs, features) if example.summary.kind == network.kind]
    network.has_scale = network.calibrated or any(example.summary.spread > 1 for example in examples)
    network.training_summary = summarize({}, examples)
    return with_fitted_scales(Ensemble((network,), provenance=Provenance.of(examples)), examples)
