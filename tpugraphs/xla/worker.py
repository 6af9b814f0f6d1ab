"""The process that compiles for a TPU, so that a crash or a hang in the compiler ends nothing else.

Run as `python -m tpugraphs.xla.worker TOPOLOGY DESCRIPTOR`. It sends None once it is ready. It then answers
each StableHLO module with its cycles, or with the reason why it has none.
"""

import sys
from multiprocessing.connection import Connection

import numpy as np
from jax.experimental import topologies
from jax.extend.backend import get_compile_options
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from jaxlib import xla_client

from tpugraphs.xla.cycles import estimated_cycles
from tpugraphs.xla.tracing import first_line


def serve(topology: str, connection: Connection) -> None:
    try:
        device = topologies.get_topology_desc(topology, "tpu").devices[0]
    except RuntimeError as error:
        connection.send(first_line(error))
        return
    options = get_compile_options(1, 1, device_assignment=np.array([[device]]))
    connection.send(None)
    while True:
        try:
            text = connection.recv()
        except EOFError:
            return
        try:
            with make_ir_context():
                compiled = device.client.compile(
                    ir.Module.parse(text), xla_client.DeviceList((device,)), options
                )
            connection.send(estimated_cycles(compiled.hlo_modules()[0].as_serialized_hlo_module_proto()))
        except RuntimeError as error:
            connection.send(f"the compile failed: {first_line(error)}")


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
