"""The data types that the rest of the package works on: programs, configs, and graphs that hold both.

Nothing here reads a file or needs torch. Read `graphs.py` first.

A graph and its program:

- `graphs.py`: `Graph`, which is a program with candidate configs and their runtimes, of the layout or the tile kind.
- `program.py`: `Program`, the nodes and edges of an HLO module, and `Node`, one decoded instruction.
- `columns.py`: the 140 columns of the dataset's `node_feat`.
- `opcodes.py`: the dataset's numbering of opcodes and element types.
- `details.py`: what HLO says of an instruction beyond those columns, for the profiler.
- `operands.py`: which operand of a node is which, and a dot's dimensions, recovered from shapes.
- `kernel_dataflow.py`: a tile graph's program with its fusions inlined.

Configs:

- `layouts.py`: `Layout`, layout configs, and their 18 slots for each node.
- `tiles.py`: tile configs and their 24 slots.
- `tiled_tensors.py`: which tensors a tile config cuts, and the size of their tiles in elements.
- `padding.py`: how a TPU pads a tensor.
- `knobs.py`: the compact form of layout configs, with one small integer for each group of tied nodes.
- `candidates.py`: candidate configs for a program that came with none.
- `ordering.py`: `ranking`, and the hash of a config that breaks ties.

Tools:

- `description.py`: `describe` and `decode_config`, which make graphs and configs readable.
- `sharing/`: how to run a network on many configs of one graph, and compute each distinct node embedding once.
"""
