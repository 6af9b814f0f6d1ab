"""Users' own programs as they grow: a deep MLP with no two layers alike, and a large export of StableHLO."""

import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")

import jax
import jax.numpy as jnp

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.models import checked


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _mlp_gradient(layers: int) -> tg.Graph:
    def loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        return jnp.square(functools.reduce(lambda x, weight: jnp.tanh(x @ weight), weights, x)).sum()

    widths = range(64, 65 + 3 * layers, 3)
    return tg.from_jax(jax.grad(loss), [_floats(*pair) for pair in itertools.pairwise(widths)], _floats(32, 64))


def _block(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
    normed = jax.nn.standardize(x)
    q, k, v = (jnp.einsum("btd,dhk->bthk", normed, weights[name]) for name in "qkv")
    attention = jax.nn.softmax(jnp.einsum("bthk,bshk->bhts", q, k) / 8)
    x += jnp.einsum("bhts,bshk,hkd->btd", attention, v, weights["out"])
    return x + jax.nn.gelu(jax.nn.standardize(x) @ weights["up"]) @ weights["down"]


def _exported_transformer(layers: int, root: Path) -> Path:
    shapes = dict.fromkeys("qkv", (520, 8, 64)) | {"out": (8, 64, 520), "up": (520, 2000), "down": (2000, 520)}
    weights = [{name: _floats(*shape) for name, shape in shapes.items()}] * layers
    gradient = jax.jit(jax.grad(lambda weights, x: jnp.square(functools.reduce(_block, weights, x)).mean()))
    root.mkdir(parents=True, exist_ok=True)
    file = root / f"transformer-{layers}.mlir"
    file.write_text(jax.export.export(gradient)(weights, _floats(8, 128, 520)).mlir_module(), encoding="utf-8")
    return file


def _profiled(file: Path) -> str:
    return str(tg.profile(tg.load(file)))


def growth(model: tg.CostModel, root: Path, scale: float) -> Iterator[str]:
    """Report how the time to predict and to profile grows with ten times the layers.

    Args:
        model: The model to time.
        root: The folder for generated files.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    shallow, deep = (_mlp_gradient(max(round(scale * layers), 1)) for layers in (30, 300))
    checked(model, deep)
    less, more = (seconds(functools.partial(model.predict, graph), 7) for graph in (shallow, deep))
    yield (
        f"predict on the gradient of an MLP whose layers all differ in width: {more / less:.1f} x the processor time "
        f"with {deep.num_nodes:,} nodes as with {shallow.num_nodes:,} ({more:.2f} s and {less:.2f} s)"
    )
    small, large = (_exported_transformer(max(round(scale * layers), 1), root) for layers in (24, 240))
    less, more = (seconds(functools.partial(_profiled, file), 2) for file in (small, large))
    yield (
        f"load and profile a transformer's gradient in StableHLO: {more / less:.1f} x the processor time with "
        f"{tg.load(large).num_nodes:,} nodes as with {tg.load(small).num_nodes:,} ({more:.1f} s and {less:.1f} s)\n"
    )
