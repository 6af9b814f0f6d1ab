"""The device to train on, and this process's place among those that `torchrun` started."""

import atexit
import functools
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import torch
import torch.distributed as dist

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError

T = TypeVar("T")

_DEVICE_NAME = re.compile(r"auto|cpu|cuda(?::(?P<index>[0-9]{1,3}))?")
# The other ranks wait while one downloads data or fills the cache, which takes far longer than NCCL's 10 minutes.
_COLLECTIVE_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class DistributedContext:
    """One process of a data-parallel training, and the collectives that training needs.

    Every process must call the same methods in the same order. With one process, none of them communicates.

    Attributes:
        device: The device that this process trains on.
        rank: This process's number, from 0. Rank 0 writes the files and the log.
        world_size: The number of processes.
    """

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join(cls, device: str) -> Self:
        """Select the device, and join the process group if `torchrun` launched this process or the user made a group.

        Args:
            device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.

        Returns:
            This process's context.

        Raises:
            InputError: If there is no such device.
        """
        selected = _select_device(device)
        if not dist.is_available() or not (dist.is_initialized() or dist.is_torchelastic_launched()):
            return cls(selected)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if selected.type == "cuda" else "gloo", timeout=_COLLECTIVE_TIMEOUT)
            atexit.register(_leave_process_group)
        return cls(selected, dist.get_rank(), dist.get_world_size())

    def barrier(self) -> None:
        """Block until every process has reached this point."""
        # NCCL's barrier guesses each process's GPU from its rank. An all-reduce runs on the one that it really has.
        self.all_sum(0)

    def all_sum(self, value: float) -> float:
        """Sum a number over all processes.

        Args:
            value: This process's contribution.

        Returns:
            The sum, computed in float64.
        """
        if self.world_size == 1:
            return float(value)
        tensor = _reduction_buffer(self.device).fill_(value)
        dist.all_reduce(tensor)
        return float(tensor)

    def all_gather(self, value: T) -> list[T]:
        """Collect an object from every process.

        Args:
            value: This process's contribution, which must be picklable.

        Returns:
            All the objects, in the order of their ranks.
        """
        values = [value for _ in range(self.world_size)]
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast_buffers(self, module: torch.nn.Module) -> None:
        """Overwrite a module's buffers with those of rank 0.

        Args:
            module: A network whose running statistics each process has updated on different graphs.
        """
        if self.world_size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)


@functools.cache
def _reduction_buffer(device: torch.device) -> torch.Tensor:
    """Return a scalar that Python keeps for good.

    Gloo's thread needs the GIL to free a tensor that it holds last. At exit, torch 2.4 waits for that thread with the
    GIL held, so a new tensor for each sum can hang the process.
    """
    return torch.zeros((), dtype=torch.float64, device=device)


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _select_device(name: str) -> torch.device:
    """Resolve a device's name. A GPU also becomes torch's current one."""
    match = _DEVICE_NAME.fullmatch(name) if isinstance(name, str) else None
    if not match:
        raise InputError(f"there is no device {name!r}: choose from auto, cpu, cuda, or name a GPU as in cuda:1")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"the device {name} was asked for, but torch finds no GPU")
    if match["index"]:
        index = int(match["index"])
        num_gpus = torch.cuda.device_count()
        if index >= num_gpus:
            raise InputError(f"the device {name} was asked for, but torch finds {pluralize(num_gpus, 'GPU')}")
    else:
        index = _default_gpu()
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    return device


def _default_gpu() -> int:
    """Return the GPU that the user has set, or else the launcher's choice among those that this process can see."""
    # GPU 0 is current until another is set, so it counts as set only in a script that has made a process group itself.
    user_made_group = torch.cuda.is_initialized() and dist.is_available() and dist.is_initialized()
    current = torch.cuda.current_device()
    if current != 0 or user_made_group:
        return current
    return int(os.environ.get("LOCAL_RANK") or 0) % torch.cuda.device_count()
