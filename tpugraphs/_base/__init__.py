"""Low-level helpers that the whole package imports. Nothing here knows about graphs, and nothing here is public.

Read `errors.py` first: every module reports bad input through it.

- `errors.py`: `InputError`, argument checks, and context managers that put a file's name into an error.
- `arrays.py`: NumPy operations for hashing and grouping rows, ragged ranges, and connected components.
- `display.py`: number formatting, and tables that print in a terminal and render in a notebook.
- `progress.py`: the package's logger and its progress bars.
- `paths.py`: `as_path`, which checks and normalizes a path that a user gave.
- `atomic.py`: atomic replacement of a file. Use it for files that the package names, such as a checkpoint.
- `outputs.py`: writing to a path that the user named, which may be a link or a pipe and must not be an input.
- `locks.py`: file locks between processes.
"""
