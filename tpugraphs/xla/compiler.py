"""The TPU compiler, kept in a worker process that is replaced when it crashes or hangs. See also `worker.py`."""

import multiprocessing
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

import psutil

from tpugraphs._base.errors import InputError
from tpugraphs.xla.environment import compiler_environment

# libtpu's name for a small slice of each chip. The worker compiles for its first core.
_TOPOLOGIES = {"v3": "v3:2x2", "v4": "v4:2x2x1", "v5e": "v5e:2x2", "v5p": "v5p:2x2x1", "v6e": "v6e:2x2"}
_WORKER_MODULE = "tpugraphs.xla.worker"
_START_TIMEOUT_SECONDS = 120.0
_POLL_SECONDS = 0.5


class CompileError(RuntimeError):
    """The failure to compile one module. The `Compiler` can still be used."""


class Compiler:
    """A handle on the worker process, which estimates the cycles of StableHLO modules one at a time.

    Args:
        tpu: The chip to compile for, such as "v3".
        timeout: The limit on one compile, in seconds of the worker's CPU time.

    Attributes:
        process: The worker. It is None until the first compile, and after `close`.

    Raises:
        InputError: If libtpu is not installed, or `tpu` or `timeout` is not valid.
    """

    def __init__(self, tpu: str, timeout: float) -> None:
        if tpu not in _TOPOLOGIES:
            raise InputError(f"there is no TPU {tpu!r}: choose from {', '.join(_TOPOLOGIES)}")
        if not timeout > 0:
            raise InputError(f"the timeout must be above 0 seconds, not {timeout}")
        self.tpu = tpu
        self.timeout = timeout
        self.process: subprocess.Popen[bytes] | None = None
        self._environment = compiler_environment()
        self._connection: Connection

    def cycles(self, module: str) -> float:
        """Compile a module, starting a worker if none is running.

        Args:
            module: StableHLO text that was lowered for a TPU.

        Returns:
            The compiler's estimate of its cycles.

        Raises:
            CompileError: If the compile fails, crashes or times out.
            InputError: If the worker cannot start.
        """
        if self.process is None or self.process.poll() is not None:
            self._start()
        reply = self._request(module, self.timeout)
        if isinstance(reply, str):
            raise CompileError(reply)
        return float(reply)

    def close(self) -> None:
        """Kill the worker, if there is one."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self._connection.close()
            self.process = None

    def _start(self) -> None:
        self.close()
        self._connection, worker_end = multiprocessing.Pipe()
        with worker_end:
            self.process = subprocess.Popen(
                [sys.executable, "-m", _WORKER_MODULE, _TOPOLOGIES[self.tpu], str(worker_end.fileno())],
                env=self._environment,
                pass_fds=[worker_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        try:
            failure = self._request(None, _START_TIMEOUT_SECONDS)
        except CompileError as error:
            failure = str(error)
        if failure:
            self.close()
            raise InputError(f"the compiler for TPU {self.tpu} does not start: {failure}")

    def _request(self, module: str | None, timeout: float) -> Any:
        """Send a module, unless it is None, and return the worker's next message. Any failure kills the worker."""
        assert self.process is not None
        process = self.process
        try:
            if module is not None:
                self._connection.send(module)
            self._wait_for_reply(process.pid, timeout)
            return self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise CompileError(f"the compiler crashed, with status {process.returncode}") from None
        except BaseException:
            # After a timeout or an interrupt, the late reply would be taken for the next module's.
            self.close()
            raise

    def _wait_for_reply(self, pid: int, timeout: float) -> None:
        """Wait until the worker's CPU time, plus the time for which it has made no progress, reaches `timeout`.

        Wall-clock time would make a compile fail just because the machine is busy.
        """
        interval = min(_POLL_SECONDS, timeout)
        cpu_at_start = cpu_at_last_poll = _cpu_seconds(pid)
        idle_seconds = 0.0
        while not self._connection.poll(interval):
            cpu_now = _cpu_seconds(pid)
            idle_seconds = 0.0 if cpu_now > cpu_at_last_poll else idle_seconds + interval
            cpu_at_last_poll = cpu_now
            if cpu_now - cpu_at_start + idle_seconds >= timeout:
                raise CompileError(f"the compile took over {timeout:g} s")


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
