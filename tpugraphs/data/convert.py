"""Converting a tuning protobuf or an HLO module to the dataset's npz format."""

from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs._base.outputs import check_outputs
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.data.load import load_all
from tpugraphs.data.npz import write_npz
from tpugraphs.graph.graphs import Graph


def convert_to_npz(
    file: PathLike, out: PathLike, *, candidates: int = 1000, seed: int = 0, overwrite: bool = False
) -> list[tuple[Path, Graph]]:
    """Write each graph in a file as an npz file.

    Args:
        file: Any file that `load_all` reads.
        out: A path that ends in ".npz" if the file holds one graph, or else a folder, which gets `NAME.npz` for each.
        candidates: How many configs to draw for an HLO module, which has none.
        seed: The seed for drawing them.
        overwrite: Whether to replace files that exist.

    Returns:
        Each file that was written, with its graph.

    Raises:
        InputError: If `file` cannot be read, or an output is not allowed. Outputs are checked before any is written.
    """
    graphs = load_all(file, candidates=candidates, seed=seed)
    out = as_path(out)
    is_one_file = out.suffix == ".npz"
    if is_one_file and len(graphs) > 1:
        raise InputError(f"{file}: it holds {len(graphs)} graphs, so --out must be a folder, not {out}")
    paths = [out] if is_one_file else [out / f"{graph.name}.npz" for graph in graphs]
    check_outputs(paths, [file], are_graphs=True)
    for path in paths:
        if not overwrite and path.is_file():
            raise InputError(f"{path}: the file is already there; --overwrite replaces it")

    written = list(zip(paths, graphs, strict=True))
    for path, graph in written:
        write_npz(graph, path)
    return written
