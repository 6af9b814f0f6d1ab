"""A user's conv as a layer of the default network."""

import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError, describe_error
from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.nn.features.layout import EDGE_TYPES
from tpugraphs.nn.scorer import keywords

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
        self.arguments = _asked_for(conv)
        self.may_add_loops = not _is_pygs(conv) or any(getattr(it, "add_self_loops", False) for it in conv.modules())
        self._try_out()

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        """On an ordinary graph."""
        return self._convolved(x, x, edge_index, edge_type) + self.own(x)

    def over(self, x: Tensor, hop: BipartiteBlock) -> Tensor:
        heard = []
        for block in hop.chunks(_EDGES_ON_A_GPU if x.is_cuda else _EDGES_A_CALL):
            arrays = (block.sources, block.root, block.edge_index, block.edge_type)
            rows, own, edge_index, edge_type = (torch.from_numpy(array).to(x.device) for array in arrays)
            if self.may_add_loops:  # Those join source i to target i, so the targets come first among the sources.
                rows, edge_index = torch.cat([own, rows]), edge_index + edge_index.new_tensor([[len(own)], [0]])
            heard.append(self._convolved(x.index_select(0, rows), x.index_select(0, own), edge_index, edge_type))
        return self.own(x).index_select(0, torch.from_numpy(hop.root).to(x.device)).add_(torch.cat(heard))

    def trial_outputs(self) -> Tensor:
        """(3, width): what the conv gives on a fixed graph of a few nodes."""
        return self._called(*self._trial())

    def _convolved(self, sources: Tensor, targets: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        heard = self._called(sources, targets, edge_index, edge_type)
        if not heard.detach().sum().isfinite():
            raise InputError(f"{self.name} returned {'NaN' if heard.isnan().any() else 'infinity'}")
        return heard

    def _called(self, sources: Tensor, targets: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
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
        return heard

    def _failure(self, error: Exception, told: dict[str, Tensor]) -> str:
        call = ", ".join(["(x_source, x_target)", "edge_index", *told])
        failed = f"{self.name} fails when it is called as conv({call}) ({describe_error(error)})"
        if "tuple" not in str(error):
            of_edges = f", and edge_attr has {EDGE_TYPES}" if "edge_attr" in told else ""
            return f"{failed}. Both x have {self.own.in_features} columns{of_edges}"
        if not _is_pygs(self.conv) and "bipartite" not in str(error):
            return f"{failed}. Its x is a pair: begin with `x_source, x_target = x`, and give `propagate` a pair too"
        return (
            f"{failed}. Shared states need a conv that takes such a pair. One that needs the whole graph, as for the "
            f"sender's degree, does not. {PLAIN_ROUTE}"
        )

    def _trial(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Four sources, and three targets that have one, three and no edges. Runs store the outputs on these."""
        weight = self.own.weight
        sources = torch.arange(4.0 * len(weight)).square().sin().view(4, -1).to(weight)
        edges = torch.tensor([[3, 0, 2, 3], [0, 1, 1, 1], [0, 1, 2, 2]], device=weight.device)
        return sources, sources[:3], edges[:2], edges[2]

    @torch.no_grad()
    def _try_out(self) -> None:
        """Some of PyG's convs do not say whether they were built for `edge_attr`, and fail on it if they were not."""
        self.eval()
        try:
            self._convolved(*(trial := self._trial()))
        except InputError as error:
            has_weights_for_it = any("edge" in name for name, _ in self.conv.named_parameters())
            if "edge_attr" not in self.arguments or has_weights_for_it or not _is_pygs(self.conv):
                raise
            self.arguments.remove("edge_attr")
            try:
                self._convolved(*(trial := self._trial()))
            except InputError:
                raise error from error.__cause__
        if not trial[0].equal(self._trial()[0]):
            raise InputError(f"{self.name} changes its x in place, which the network still needs")
        if unsized := [name for name, it in self.conv.named_parameters() if nn.parameter.is_lazy(it)]:
            raise InputError(f"{self.name} never uses its lazy {unsized[0]}; give that layer its input size")


def _asked_for(conv: nn.Module) -> set[str]:
    """Those of the edges' arguments that it names, or that its `**kwargs` may hand on to a conv that does."""
    named = {"edge_attr", "edge_type"} & {*keywords(conv.forward)}
    has_edge_dim = any(getattr(it, "edge_dim", 0) for it in conv.modules())
    if has_edge_dim and "edge_attr" in keywords(conv.forward, ["edge_attr"]):
        return named | {"edge_attr"}
    # Most convs take `edge_attr`, and have a use for it only with an `edge_dim`.
    return named - {"edge_attr"} if getattr(conv, "edge_dim", EDGE_TYPES) is None else named


def _is_pygs(conv: nn.Module) -> bool:
    """Whether it is one of PyG's own convs, and not a container that may hold the user's."""
    return hasattr(conv, "propagate") and type(conv).forward.__module__.startswith("torch_geometric.")
