"""The optional packages, and what must be set before they load."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path

from tpugraphs._base.errors import InputError


def prepare_jax() -> None:
    """Check for JAX. Without a TPU, keep libtpu from asking a cloud metadata server where one is."""
    if not importlib.util.find_spec("jax"):
        raise InputError('this needs JAX, which is not installed: pip install ".[jax]"')
    if any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*")):
        return
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    # A GPU's backend is a plugin. With none, only the CPU is left, and trying libtpu would print errors.
    plugins = importlib.util.find_spec("jax_plugins") or importlib.metadata.entry_points(group="jax_plugins")
    if "jax" not in sys.modules and not plugins:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def compiler_environment() -> dict[str, str]:
    """The variables for a process that compiles for a TPU and never uses one."""
    if not importlib.util.find_spec("libtpu"):
        raise InputError('this needs the TPU compiler, which is not installed: pip install ".[tpu]"')
    return {
        "TPU_LOG_DIR": "disabled",
        **os.environ,
        "TPU_SKIP_MDS_QUERY": "1",
        "JAX_PLATFORMS": "cpu",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
