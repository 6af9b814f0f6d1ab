"""Run the notebooks: python -m scripts.run_notebooks [--data DIR | --save]"""

import argparse
import importlib.util
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--data", type=Path, help="the real dataset; default: the project's own data")
    choice.add_argument("--save", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    # These keep local paths out of the outputs: one in a warning of tqdm's, and one in the source lines of cells.
    os.environ.update(PYTHONWARNINGS="ignore:IProgress not found", IPYKERNEL_CELL_NAME="cell")
    for file in sorted(NOTEBOOKS.glob("*.ipynb")):
        notebook = nbformat.read(file, as_version=4)
        compiles = any("xla.Estimator(" in cell.source for cell in notebook.cells)
        if compiles and not importlib.util.find_spec("libtpu"):
            print(f'Skipped {file.name}: it needs pip install ".[tpu]"')
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TPUGRAPHS_DATA"] = str(arguments.data.absolute() if arguments.data else Path(folder, "none"))
            NotebookClient(notebook, timeout=900, record_timing=False).execute(cwd=folder)
        if arguments.save:
            nbformat.write(notebook, file)
        print(f"Ran {file.name}")


if __name__ == "__main__":
    main()
