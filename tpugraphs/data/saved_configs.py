"""Configs as JSON. They name nodes and layouts, never knobs or indices, which change with the candidates."""

import json
from dataclasses import asdict
from typing import Any

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.outputs import writing
from tpugraphs.graph.description import op_and_type
from tpugraphs.graph.graphs import Config, Graph, check_graph
from tpugraphs.graph.layouts import COMPILER_DEFAULT, TENSORS, Layout, LayoutConfig, NodeLayouts
from tpugraphs.graph.tiles import TileConfig

FORMAT_VERSION = 1
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


def stamp(what: str) -> dict[str, Any]:
    return {"format": f"tpugraphs {what}", "format_version": FORMAT_VERSION}


def header(what: str, graph: Graph) -> dict[str, Any]:
    return {
        **stamp(what),
        "graph": graph.name,
        "kind": graph.kind,
        "fingerprint": graph.program.fingerprint,
    } | ({"jax_version": graph.program.jax_version} if graph.program.jax_version else {})


def check_header(found: Any, what: str, graph: Graph | None) -> None:
    if not isinstance(found, dict) or found.get("format") != f"tpugraphs {what}":
        raise InputError(f"this is not a {what} that tpugraphs wrote")
    if (version := found["format_version"]) > FORMAT_VERSION:
        raise InputError(f"its format_version, {version}, is newer than this release; upgrade tpugraphs")
    if version != FORMAT_VERSION:
        raise InputError(f"it is damaged: no release writes the format_version {version}")
    if graph and (found["kind"], found["fingerprint"]) != (graph.kind, graph.program.fingerprint):
        cause = graph.program.mismatch(found.get("jax_version"))
        raise InputError(f"it was made for another program ({found['graph']}){cause}")


def config_to_json(config: Config) -> Any:
    """A tile's bounds, or a list of the nodes that share each set of layouts. Null is the compiler's default."""
    if isinstance(config, TileConfig):
        return asdict(config)
    return [
        {"nodes": nodes}
        | {
            name: layout.minor_to_major if isinstance(layout, Layout) else None
            for name, layout in zip(TENSORS, layouts, strict=True)
        }
        for layouts, nodes in config.groups().items()
    ]


def config_from_json(value: Any, fingerprint: str, jax_version: str | None = None) -> Config:
    if isinstance(value, dict):
        return TileConfig(**{name: tuple(map(int, bounds)) for name, bounds in value.items()})
    layouts: dict[int, NodeLayouts] = {}
    for group in value:
        decoded = NodeLayouts(*(COMPILER_DEFAULT if group[name] is None else Layout(group[name]) for name in TENSORS))
        layouts |= dict.fromkeys(map(int, group["nodes"]), decoded)
    return LayoutConfig(layouts, fingerprint, jax_version)


def save_config(graph: Graph, config: Config, path: PathLike) -> None:
    """Write one of `graph`'s configs, with the fingerprint of its program."""
    write_config(check_graph(graph), config, path, {})


def write_config(graph: Graph, config: Config, path: PathLike, extras: dict[str, str]) -> None:
    graph.check_config(config)
    content = header("config", graph) | extras | {"config": config_to_json(config)}
    if isinstance(config, LayoutConfig):
        # For a reader's eyes only.
        content["nodes"] = {node: op_and_type(graph, node) for node in config}
    with writing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def load_config(path: PathLike, graph: Graph | None = None) -> Config:
    """Read a saved config. Given `graph`, refuse one made for another program, as `xla.apply` always does."""
    file, graph = as_path(path), None if graph is None else check_graph(graph)
    with naming(path):
        try:
            content = json.loads(file.read_bytes())
            check_header(content, "config", graph)
            return config_from_json(content["config"], content["fingerprint"], content.get("jax_version"))
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(f"the config is damaged ({type(error).__name__}: {error})") from None
