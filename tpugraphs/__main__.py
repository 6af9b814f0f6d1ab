"""`python -m tpugraphs`, which is how `torchrun` starts a command."""

from tpugraphs.cli import main

if __name__ == "__main__":
    main()
