"""StableHLO, as text, as bytecode or as `jax.export` serializes it, converted to HLO by jaxlib."""

import importlib.util
import re
import struct
from typing import Any

from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo.module import module_program, warn_of_unknowns
from tpugraphs.data.hlo.text import check_nesting
from tpugraphs.graph.program import Program
from tpugraphs.xla.conversion import bytecode, first_line, hlo_module, upgraded
from tpugraphs.xla.sharding import device_program

_ELIDED = re.compile(r"dense_resource<__elided__>(\s*:\s*tensor<(?:\d+x)*([a-z]+))")


def read_text(text: str) -> Program:
    check_nesting(text.replace("->", ""), b"([{<", b")]}>")
    return _read(_ELIDED.sub(_zeros, text))


def _zeros(elided: re.Match[str]) -> str:
    """A constant whose values the text leaves out cannot be converted, and zeros take no memory."""
    zero = {"i": "0", "ui": "0", "si": "0", "complex": "(0.0,0.0)"}.get(elided[2], "0.0")
    return f"dense<{zero}>{elided[1]}"


def read_bytecode(data: bytes) -> Program:
    return _read(data)


def read_exported(data: bytes) -> Program:
    """Only the module is taken. `jax.export.deserialize` would need the user's pytree types to be registered."""
    if not importlib.util.find_spec("flatbuffers"):
        raise InputError('reading an exported function needs flatbuffers: pip install ".[jax]"')
    from jax._src.export.serialization_generated import Exported

    try:
        module = Exported.GetRootAs(data).MlirModuleSerializedAsNumpy().tobytes()
    except (struct.error, ValueError, TypeError, AttributeError, IndexError):
        raise InputError("this seems to be a function from jax.export, but it is cut off or damaged") from None
    return _read(module)


def _read(source: str | bytes) -> Program:
    with make_ir_context() as context:
        try:
            module = upgraded(source, context)
            _check_static(module)
            _name_the_entry(module)
            code = bytecode(module)
            hlo = hlo_module(code)
        except (ir.MLIRError, RuntimeError) as error:
            cause = first_line(str(error).removeprefix("Unable to parse module assembly:"))
            raise InputError(f"jaxlib cannot read this StableHLO, which may be cut off or too new: {cause}") from None
    warn_of_unknowns(hlo)
    return device_program(hlo, module_program(hlo), code)


def _check_static(module: Any) -> None:
    for function in module.body.operations:
        if "function_type" in function.attributes and "?" in str(function.attributes["function_type"]):
            raise InputError("the module has symbolic sizes: export or lower it at fixed shapes")


def _name_the_entry(module: Any) -> None:
    """XLA wants it called `main`. Exporters for PyTorch call it `forward`."""
    functions = [op for op in module.body.operations if op.operation.name == "func.func"]
    if all(function.sym_name.value != "main" for function in functions):
        public = [op for op in functions if op.sym_visibility is None or op.sym_visibility.value == "public"]
        if len(public) != 1:
            raise InputError(f"the module has no function called main, and {len(public)} public ones to choose from")
        ir.SymbolTable.set_symbol_name(public[0], "main")
