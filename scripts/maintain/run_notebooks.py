"""Run the notebooks: python -m scripts.maintain.run_notebooks [NOTEBOOK...] [--data DIR | --save]"""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tpugraphs.data.dataset import DEMO_DATA

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def executed(file: Path, data: Path | None) -> nbformat.NotebookNode:
    """Run a notebook in an empty folder, and return it with its new outputs.

    Args:
        file: The notebook.
        data: The dataset's folder, or None for the package's demo data.
    """
    # These keep local paths out of the outputs: one in a warning of tqdm's, and one in the source lines of cells.
    os.environ.update(PYTHONWARNINGS="ignore:IProgress not found", IPYKERNEL_CELL_NAME="cell")
    notebook = nbformat.read(file, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TPUGRAPHS_DATA"] = str(data.absolute() if data else DEMO_DATA)
        return NotebookClient(notebook, timeout=900, record_timing=False).execute(cwd=folder)


def main() -> None:
    """Run the notebooks that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="NOTEBOOK", help="default: all")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--data", type=Path, help="the real dataset; default: the project's own data")
    choice.add_argument("--save", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    for file in arguments.files or sorted(NOTEBOOKS.glob("*.ipynb")):
        notebook = executed(file, arguments.data)
        if arguments.save:
            nbformat.write(notebook, file)
        print(f"Ran {file.name}")


if __name__ == "__main__":
    main()
