"""Saving and loading one config as JSON.

A file names nodes and layouts. It never refers to knobs or config indices, as those depend on the graph's candidates.
"""

import json
from dataclasses import asdict
from typing import Any

from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.outputs import write_output
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.data.json_headers import MALFORMED_JSON_ERRORS, check_header, program_header
from tpugraphs.graph.description import op_and_type
from tpugraphs.graph.graphs import Config, Graph, check_graph
from tpugraphs.graph.layouts import COMPILER_DEFAULT, TENSORS, Layout, LayoutConfig, NodeLayouts
from tpugraphs.graph.tiles import TileConfig


def save_config(graph: Graph, config: Config, path: PathLike) -> None:
    """Write a config to a JSON file, which `load_config` reads back.

    The file holds the program's fingerprint, and the layouts of each node or the bounds of a tile. It does not depend
    on which other configs the graph has.

    Args:
        graph: The graph that the config belongs to.
        config: A layout or tile config, such as `graph.config(index)` or one from a `Tuner`. It is not an index.
        path: The file to create or replace.

    Raises:
        InputError: If the config is for another program or kind of graph, or the file cannot be written.

    Example:
        >>> import tempfile
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.load(DEMO_DATA / "npz/layout/jax/random/train/mlp_00.npz")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tg.save_config(graph, graph.config(3), f"{folder}/best.json")
        ...     tg.load_config(f"{folder}/best.json") == graph.config(3)
        True
    """
    write_config(check_graph(graph), config, path, {})


def load_config(path: PathLike, graph: Graph | None = None) -> Config:
    """Read a config that `save_config` or `tpugraphs tune` wrote.

    Args:
        path: The JSON file.
        graph: If given, the config must have been made for this graph's program. `xla.apply` checks that in any case.

    Returns:
        A layout config, which maps node ids to their layouts, or a tile config.

    Raises:
        InputError: If the file is missing, damaged, not a saved config, from a newer release, or for another program.

    Example:
        >>> import tempfile
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> kernel = tg.load(DEMO_DATA / "npz/tile/xla/test/example_elementwise.npz")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tg.save_config(kernel, kernel.config(0), f"{folder}/tile.json")
        ...     config = tg.load_config(f"{folder}/tile.json", kernel)
        >>> config.output == kernel.config(0).output
        True
    """
    file = as_path(path)
    if graph is not None:
        check_graph(graph)
    with prefix_errors(path):
        try:
            content = json.loads(file.read_bytes())
            check_header(content, "config", graph)
            return config_from_json(content["config"], content["fingerprint"], content.get("jax_version"))
        except InputError:
            raise
        except MALFORMED_JSON_ERRORS as error:
            raise InputError(f"the config is damaged ({type(error).__name__}: {error})") from None


def write_config(graph: Graph, config: Config, path: PathLike, extras: dict[str, str]) -> None:
    """Write a config as `save_config` does, with further fields.

    Args:
        graph: The graph that the config belongs to.
        config: A layout or tile config.
        path: The file to create or replace.
        extras: Top-level JSON fields to add. `load_config` ignores them.
    """
    graph.check_config(config)
    content = program_header("config", graph) | extras | {"config": config_to_json(config)}
    if isinstance(config, LayoutConfig):
        # This is for people who read the file. It is never loaded.
        content["nodes"] = {node: op_and_type(graph, node) for node in config}
    with write_output(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def config_to_json(config: Config) -> Any:
    """Convert a config to values that `json.dumps` accepts.

    Args:
        config: A layout or tile config.

    Returns:
        For a tile, a dict of its bounds by tensor. For a layout config, a list with one dict for each group of nodes
        that have the same layouts: their ids in `nodes`, and the minor-to-major orders `output`, `input` and `kernel`.
        An order of None is left to the compiler.
    """
    if isinstance(config, TileConfig):
        return asdict(config)
    groups = []
    for layouts, nodes in config.groups().items():
        group: dict[str, Any] = {"nodes": nodes}
        for tensor, layout in zip(TENSORS, layouts, strict=True):
            group[tensor] = layout.minor_to_major if isinstance(layout, Layout) else None
        groups.append(group)
    return groups


def config_from_json(value: Any, fingerprint: str, jax_version: str | None = None) -> Config:
    """Rebuild a config from the result of `config_to_json`.

    Args:
        value: The parsed JSON. A malformed one raises one of the errors in `MALFORMED_JSON_ERRORS`.
        fingerprint: That of the program which a layout config belongs to.
        jax_version: The version of JAX that traced the program, if it came from a function.

    Returns:
        A tile config for a dict, and a layout config for a list.
    """
    if isinstance(value, dict):
        return TileConfig(**{tensor: tuple(map(int, bounds)) for tensor, bounds in value.items()})
    layouts_by_node: dict[int, NodeLayouts] = {}
    for group in value:
        orders = [group[tensor] for tensor in TENSORS]
        layouts = NodeLayouts(*(COMPILER_DEFAULT if order is None else Layout(order) for order in orders))
        for node in group["nodes"]:
            layouts_by_node[int(node)] = layouts
    return LayoutConfig(layouts_by_node, fingerprint, jax_version)
