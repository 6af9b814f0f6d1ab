"""Checks for the optional packages JAX and libtpu, and the environment variables that they read when they load."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path

from tpugraphs._base.errors import InputError


def prepare_jax() -> None:
    """Check that JAX is installed, and set its environment for a machine without a TPU.

    On such a machine libtpu would ask a cloud metadata server where the TPU is. `TPU_SKIP_MDS_QUERY=1` prevents that.
    A variable that the user has set is kept.

    Raises:
        InputError: If JAX is not installed.
    """
    if not importlib.util.find_spec("jax"):
        raise InputError('this needs JAX, which is not installed: pip install ".[jax]"')
    if _has_tpu():
        return
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    # A GPU's backend is a plugin. Without one, only the CPU is left, and trying libtpu would print errors.
    plugins = importlib.util.find_spec("jax_plugins") or importlib.metadata.entry_points(group="jax_plugins")
    if "jax" not in sys.modules and not plugins:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def _has_tpu() -> bool:
    return any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*"))


def compiler_environment() -> dict[str, str]:
    """Return the environment variables for a process that compiles for a TPU and never uses one.

    Returns:
        This process's environment and import path, with JAX confined to the CPU and the metadata query turned off.

    Raises:
        InputError: If libtpu is not installed.
    """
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
