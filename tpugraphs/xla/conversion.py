"""jaxlib's conversions between StableHLO and HLO. They are not public API, so all calls are here."""

import io
from typing import Any

from jax.extend.mlir import deserialize_portable_artifact, ir
from jaxlib import _jax

from tpugraphs.data.hlo.module import parse_module


def bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def upgraded(source: str | bytes, context: Any) -> Any:
    """A module from text or bytecode. A portable artifact, which names its version, is brought to today's."""
    if isinstance(source, bytes) and b"StableHLO_v" in source[:32]:
        return deserialize_portable_artifact(source, context)
    return ir.Module.parse(source, context)


def hlo_module(code: bytes) -> Any:
    """The checked `Module` message of StableHLO bytecode."""
    return parse_module(_jax.mlir.mlir_module_to_xla_computation(code).as_serialized_hlo_module_proto())


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
