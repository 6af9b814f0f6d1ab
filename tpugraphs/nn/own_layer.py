"""A user's conv as a layer of the default network."""

import inspect

import torch
from torch import Tensor, nn

from tpugraphs.errors import InputError, cause_of
from tpugraphs.features.layout import EDGE_TYPES
from tpugraphs.sharing.states import Hop

# A conv holds several rows for each edge. So many stay in a processor's cache, and a GPU needs more to be busy.
_EDGES_A_CALL, _EDGES_ON_A_GPU = 1 << 14, 1 << 20
PLAIN_ROUTE = (
    "Any layer runs on the plain route, once for each config: a torch.nn.Module with `forward(batch)`, as in the "
    "manual's page on your own model"
)


class OwnLayer(nn.Module):
    """The conv's output, plus a linear map of the node's own state, which many convs leave out."""

    def __init__(self, conv: object, width: int, method: str) -> None:
        """`method` is the name of the one that made the conv. A trial sizes its lazy weights."""
        super().__init__()
        if not isinstance(conv, nn.Module):
            found = f"the class {conv.__name__}" if isinstance(conv, type) else type(conv).__name__
            raise InputError(f"{method} must return a PyG conv, such as SAGEConv(width, width), not {found}")
        self.conv, self.own = conv, nn.Linear(width, width)
        self.name = f"the {type(conv).__name__} of {method}"
        self.arguments = {"edge_attr", "edge_type"} & inspect.signature(conv.forward).parameters.keys()
        # Most convs take `edge_attr`, but only use it if they were built for it. The others may fail on it.
        if "edge_attr" in self.arguments and getattr(conv, "edge_dim", EDGE_TYPES) is None:
            self.arguments.remove("edge_attr")
        self._try_out(width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        """On an ordinary graph."""
        return self._convolved(x, x, edge_index, edge_type) + self.own(x)

    def over(self, x: Tensor, hop: Hop) -> Tensor:
        heard = []
        for block in hop.blocks(_EDGES_ON_A_GPU if x.is_cuda else _EDGES_A_CALL):
            arrays = (block.sources, block.edge_index, block.edge_type)
            rows, edge_index, edge_type = (torch.from_numpy(array).to(x.device) for array in arrays)
            sources = x.index_select(0, rows)
            heard.append(self._convolved(sources, sources[: block.targets], edge_index, edge_type))
        return self.own(x).index_select(0, torch.from_numpy(hop.own).to(x.device)).add_(torch.cat(heard))

    def _convolved(self, sources: Tensor, targets: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        told = {"edge_type": edge_type} if "edge_type" in self.arguments else {}
        if "edge_attr" in self.arguments:
            told["edge_attr"] = torch.eye(EDGE_TYPES).to(sources).index_select(0, edge_type)
        try:
            heard = self.conv((sources, targets), edge_index, **told)
        except (torch.cuda.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            raise InputError(self._failure(error, told)) from error
        if not isinstance(heard, Tensor) or heard.shape != targets.shape:
            found = f"the shape {tuple(heard.shape)}" if isinstance(heard, Tensor) else f"a {type(heard).__name__}"
            raise InputError(
                f"{self.name} must return (targets, width), here {tuple(targets.shape)}, but it returned {found}"
                + "; give it concat=False, or width // heads outputs" * (getattr(self.conv, "heads", 1) > 1)
            )
        if not heard.detach().sum().isfinite():
            raise InputError(f"{self.name} returned {'NaN' if heard.isnan().any() else 'infinity'}")
        return heard

    def _failure(self, error: Exception, told: dict[str, Tensor]) -> str:
        call = ", ".join(["(x_source, x_target)", "edge_index", *told])
        failed = f"{self.name} fails when it is called as conv({call}) ({cause_of(error)})"
        if "tuple" in str(error) or "bipartite" in str(error):
            return (
                f"{failed}. Shared states need a conv that takes such a pair. One that needs the whole graph, as for "
                f"the sender's degree, does not. {PLAIN_ROUTE}"
            )
        width = self.own.in_features
        return f"{failed}. Both x have {width} columns" + f", and edge_attr has {EDGE_TYPES}" * ("edge_attr" in told)

    @torch.no_grad()
    def _try_out(self, width: int) -> None:
        """A conv that fails on `edge_attr`, and has no weights for it, goes without."""
        sources, edge_index = torch.linspace(-1, 1, 4 * width).view(4, width), torch.tensor([[3, 2, 3], [0, 1, 1]])
        trial = (sources, sources[:3], edge_index, torch.arange(EDGE_TYPES))
        self.eval()
        try:
            self._convolved(*trial)
        except InputError as error:
            if "edge_attr" not in self.arguments or any("edge" in name for name, _ in self.conv.named_parameters()):
                raise
            self.arguments.remove("edge_attr")
            try:
                self._convolved(*trial)
            except InputError:
                raise error from error.__cause__
        if unsized := [name for name, it in self.conv.named_parameters() if nn.parameter.is_lazy(it)]:
            raise InputError(f"{self.name} never uses its lazy {unsized[0]}; give that layer its input size")
