"""The TPU compiler, kept in a worker process that is replaced when it crashes or hangs."""

import multiprocessing
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

import psutil

from tpugraphs._base.errors import InputError
from tpugraphs.xla.environment import compiler_environment

TOPOLOGIES = {"v3": "v3:2x2", "v4": "v4:2x2x1", "v5e": "v5e:2x2", "v5p": "v5p:2x2x1", "v6e": "v6e:2x2"}
WORKER = "tpugraphs.xla.worker"
_START_TIMEOUT = 120.0
_POLL_SECONDS = 0.5


class CompileError(RuntimeError):
    """One module has no estimate. The compiler can still be used."""


class Compiler:
    """Estimates the cycles of StableHLO modules, one at a time. The worker starts with the first."""

    def __init__(self, tpu: str, timeout: float) -> None:
        if tpu not in TOPOLOGIES:
            raise InputError(f"there is no TPU {tpu!r}: choose from {', '.join(TOPOLOGIES)}")
        if not timeout > 0:
            raise InputError(f"the timeout must be above 0 seconds, not {timeout}")
        self.tpu, self.timeout = tpu, timeout
        self._environment = compiler_environment()
        self.process: subprocess.Popen[bytes] | None = None
        self._connection: Connection

    def cycles(self, module: str) -> float:
        if self.process is None or self.process.poll() is not None:
            self._start()
        answer = self._ask(module, self.timeout)
        if isinstance(answer, str):
            raise CompileError(answer)
        return float(answer)

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self._connection.close()
            self.process = None

    def _start(self) -> None:
        self.close()
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", WORKER, TOPOLOGIES[self.tpu], str(theirs.fileno())],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        try:
            complaint = self._ask(None, _START_TIMEOUT)
        except CompileError as error:
            complaint = str(error)
        if complaint:
            self.close()
            raise InputError(f"the compiler for TPU {self.tpu} does not start: {complaint}")

    def _ask(self, request: str | None, timeout: float) -> Any:
        assert self.process is not None
        process = self.process
        try:
            if request is not None:
                self._connection.send(request)
            self._wait(process.pid, timeout)
            return self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise CompileError(f"the compiler crashed, with status {process.returncode}") from None
        except BaseException:
            # After an interrupt, the late answer would be taken for the next module's.
            self.close()
            raise

    def _wait(self, pid: int, timeout: float) -> None:
        """Count the worker's CPU time, and the time that it idles. A busy machine then fails nothing."""
        start = last = _cpu_seconds(pid)
        idle = 0.0
        while not self._connection.poll(min(_POLL_SECONDS, timeout)):
            now = _cpu_seconds(pid)
            idle = 0.0 if now > last else idle + min(_POLL_SECONDS, timeout)
            last = now
            if now - start + idle >= timeout:
                raise CompileError(f"the compile took over {timeout:g} s")


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
