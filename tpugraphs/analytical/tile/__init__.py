"""The analytical model for tile configs: what a config changes in the runtime of one fused kernel.

A kernel is a nest of loops. Each iteration fetches one tile of each operand from HBM into VMEM, and works on it with
the MXU and the VPU. A config sets the sizes of the tiles. Small tiles cost iterations and short transfers, and tiles
that overlap or overhang a tensor's edge cost repeated or wasted work.

Read `timing.py` first. The files build on each other in this order:

- `kernel.py`: the loops, and which of them cut each dimension of each tensor. No config enters here.
- `tiling.py`: the tile of each tensor under each config, and how often it is fetched.
- `work.py`: the bytes, MXU rows and VPU ops that follow. No chip's rates enter here.
- `timing.py`: the seconds, as named terms. To add one, see the guide in `tpugraphs.analytical`.

`graph/tiled_tensors.py` says which tensor a config's bounds cut, and converts them to elements.

All configs are computed at once, so an array's last axis runs over the configs. "Kernel" means the fused computation,
and a convolution's second operand is called its *filter*.
"""
