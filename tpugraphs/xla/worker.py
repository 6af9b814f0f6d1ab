"""The process that compiles for a TPU, so that a crash or a hang in the compiler ends nothing else.

`Compiler` runs it as `python -m tpugraphs.xla.worker TOPOLOGY FILE_DESCRIPTOR`. Its first message is None if it is
ready, and otherwise the reason. It then answers each StableHLO module with its cycles, or with why it failed.
"""

import contextlib
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from jax.experimental import topologies
from jax.extend.backend import get_compile_options
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from jaxlib import xla_client

from tpugraphs.xla.conversion import first_line
from tpugraphs.xla.cycles import estimated_cycles

# Most of a compile comes after each op has its estimate, and optimizes machine code that is never run here.
_FAST_COMPILE_FLAGS = {
    "xla_jf_vliw_scheduler": False,
    "xla_jf_naive_bundle_packer": True,
    "xla_jf_xlu_optimizer": False,
    "xla_jf_load_cse_and_s2l_forwarding": False,
    "xla_jf_debug_level": 0,
    "xla_tpu_check_llo_types": False,
}


def _compile_to_cycles(device: Any, module: str, flags: dict[str, Any]) -> float:
    options = get_compile_options(1, 1, device_assignment=np.array([[device]]), env_options_overrides=flags)
    with make_ir_context():
        compiled = device.client.compile(ir.Module.parse(module), xla_client.DeviceList((device,)), options)
    return estimated_cycles(compiled.hlo_modules()[0].as_serialized_hlo_module_proto())


def _estimate(device: Any, module: str) -> float:
    """Compile with the fast flags, or without them if this version of libtpu does not know one."""
    try:
        return _compile_to_cycles(device, module, _FAST_COMPILE_FLAGS)
    except RuntimeError as error:
        if "compile option" not in str(error):
            raise
        return _compile_to_cycles(device, module, {})


def _reply(device: Any, module: str) -> float | str:
    try:
        return _estimate(device, module)
    except RuntimeError as error:
        return f"the compile failed: {first_line(error)}"


def _serve(topology: str, connection: Connection) -> None:
    try:
        device = topologies.get_topology_desc(topology, "tpu").devices[0]
    except RuntimeError as error:
        connection.send(first_line(error))
        return
    connection.send(None)
    with contextlib.suppress(EOFError):  # The parent has closed its end.
        while True:
            connection.send(_reply(device, connection.recv()))


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
