"""Simple hand-made costs of padding, copies and tiles, for the baselines. They need no torch.

The `analytic` baseline adds them up, `trees` learns from them, and the `tables` networks of old runs weight them.

This package shares no code with `tpugraphs.analytical`, although it has cruder forms of some of the same ideas. That
keeps the baselines an independent check on the analytical model. Stored runs read these numbers, so they must never
change: put a new rule in `tpugraphs.analytical`.

Read `tree_inputs.py` first.

- `tree_inputs.py`: one row of totals for each config, which is what `trees` reads.
- `layout.py`: the cost of each forced layout, and of two that disagree.
- `tensors.py`: the tensors that a layout config can force, with their roles and regions.
- `tile.py`: the iterations, bytes and FLOPs of each tile config.
- `geometry.py`: the size and padding of each node's tensor, and the chip's rates.
"""
