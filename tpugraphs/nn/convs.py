"""Weighted sums of rows, with a quick gradient."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array, csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from tpugraphs.sharing.states import Messages


def gather(table: Tensor, messages: Messages) -> Tensor:
    """What each state hears: the weighted sum of its rows of `table`."""
    return _Gather.apply(table, messages)


class _Gather(torch.autograd.Function):
    """`embedding_bag` would sort its indices in each backward pass. Here that pass is a sum over the transpose."""

    @staticmethod
    def forward(context: Any, table: Tensor, messages: Messages) -> Tensor:
        context.messages = messages
        return _sums(table, messages.matrix)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _sums(gradient.contiguous(), context.messages.by_sender), None


def _sums(table: Tensor, lists: csr_array | csc_array) -> Tensor:
    arrays: tuple[np.ndarray, ...] = (lists.indices, lists.indptr, lists.data)
    rows, offsets, weights = (torch.from_numpy(array).to(table.device) for array in arrays)
    weights = weights.to(table.dtype)
    return embedding_bag(
        rows, table.detach(), offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
