"""Loading and scoring the runs of earlier releases. Nothing here is imported until such a run is used.

This code must keep giving the scores that it gave, which the fixtures in `tests/fixtures/` check. Start with
`formats.py`.

- `formats.py`: upgrades the manifests, tensors, plans and checkpoints of formats 1 to 3.
- `revision_1.py`: the first revision of the analytical model.
- `tie_breaking.py`: how layout networks before release 1.3 break ties where their gate is closed.
- `tables.py`: the retired `tables` architecture. `tables_inputs.py` computes its inputs.
"""
