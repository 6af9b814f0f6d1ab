"""The device to train on, and this process's place among those that `torchrun` started."""

import atexit
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import torch
import torch.distributed as dist

from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError

Item = TypeVar("Item")

DEVICES = ("auto", "cpu", "cuda")
# The others wait while one rank downloads or fills the cache, which takes far longer than NCCL's 10 minutes.
_LONGEST_WAIT = timedelta(days=1)


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: str) -> Self:
        chosen = _device(device)
        if not dist.is_available() or not (dist.is_initialized() or dist.is_torchelastic_launched()):
            return cls(chosen)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return cls(chosen, dist.get_rank(), dist.get_world_size())

    def wait(self) -> None:
        """NCCL's own barrier guesses each process's GPU from its rank. A sum runs on the one that it has."""
        self.total(0)

    def total(self, value: float) -> float:
        """The sum of `value` over all processes."""
        if self.count == 1:
            return float(value)
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor)
        return float(tensor)

    def gathered(self, value: Item) -> list[Item]:
        """Each process's `value`, by rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def share_buffers(self, module: torch.nn.Module) -> None:
        """Give all processes rank 0's running statistics, which each has updated on its own graphs."""
        for buffer in module.buffers() if self.count > 1 else ():
            dist.broadcast(buffer, 0)


def _device(name: str) -> torch.device:
    if not isinstance(name, str) or not (found := re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,3}))?", name)):
        raise InputError(f"there is no device {name!r}: choose from {', '.join(DEVICES)}, or name a GPU as in cuda:1")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"the device {name} was asked for, but torch finds no GPU")
    if found[1] and int(found[1]) >= (count := torch.cuda.device_count()):
        raise InputError(f"the device {name} was asked for, but torch finds {counted(count, 'GPU')}")
    device = torch.device("cuda", int(found[1]) if found[1] else _own_gpu())
    torch.cuda.set_device(device)
    return device


def _own_gpu() -> int:
    """The GPU that the user has set, and else the launcher's choice among those that it shows to this process."""
    # GPU 0 is current until another is set, so it counts as set only in a script that has begun its own process group.
    is_set_up = torch.cuda.is_initialized() and dist.is_available() and dist.is_initialized()
    if (current := torch.cuda.current_device()) or is_set_up:
        return current
    return int(os.environ.get("LOCAL_RANK") or 0) % torch.cuda.device_count()
