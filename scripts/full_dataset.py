"""`tpugraphs compete`, as a script: python scripts/full_dataset.py [--data DIR] [--out DIR] [--no-download]"""

import sys

from tpugraphs.cli import main

if __name__ == "__main__":
    main(["compete", *sys.argv[1:]])
