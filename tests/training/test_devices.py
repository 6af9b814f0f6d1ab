"""GPUs are mocked, or stood in for by the meta device."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import tpugraphs as tg
from scripts.simulate import tile_graph
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Trainer


@pytest.fixture
def gpus(monkeypatch):
    machine = SimpleNamespace(count=4, current=0)

    def set_device(device):
        assert device.index < machine.count, "invalid device ordinal"
        machine.current = device.index

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: machine.count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: machine.current)
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    return machine


@pytest.mark.parametrize(
    ("visible", "set_by_user", "local_rank", "device", "expected"),
    [
        (4, 0, "3", "auto", 3),
        (1, 0, "3", "auto", 0),
        (4, 2, "1", "cuda", 2),
        (4, 2, None, "auto", 2),
        (4, 2, "1", "cuda:0", 0),
    ],
)
def test_a_process_gets_its_own_gpu(gpus, monkeypatch, visible, set_by_user, local_rank, device, expected):
    gpus.count = visible
    gpus.current = set_by_user
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert DistributedContext.join(device).device == torch.device("cuda", expected)
    assert gpus.current == expected


def test_a_gpu_that_is_not_there_is_named(gpus):
    with pytest.raises(tg.InputError, match="cuda:4 was asked for, but torch finds 4 GPUs"):
        DistributedContext.join("cuda:4")


def test_the_other_ranks_outwait_a_download(gpus, monkeypatch):
    groups = []
    monkeypatch.setattr(dist, "is_torchelastic_launched", lambda: True)
    monkeypatch.setattr(dist, "init_process_group", lambda backend, timeout=None: groups.append((backend, timeout)))
    monkeypatch.setattr(dist, "get_rank", lambda: 1)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    DistributedContext.join("auto")
    assert groups == [("nccl", timedelta(days=1))]


def test_a_loss_that_is_a_module_moves_with_the_network(monkeypatch):
    class Weighted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.ones(1))

        def forward(self, scores, logs):
            return (self.weight * (scores - logs)).var()

    def first_step(trainer):
        objective = trainer.objective
        devices.update(tensor.device.type for tensor in [*objective.parameters(), objective.loss.weight])
        raise KeyboardInterrupt

    devices = set()
    monkeypatch.setattr(DistributedContext, "join", lambda device: DistributedContext(torch.device("meta")))
    monkeypatch.setattr(torch.optim, "AdamW", lambda *_, **__: None)  # Older torch fuses none on the meta device.
    monkeypatch.setattr(Trainer, "take_step", first_step)
    with pytest.raises(KeyboardInterrupt):
        tg.train([tile_graph()], loss=Weighted(), steps=1)
    assert devices == {"meta"}
