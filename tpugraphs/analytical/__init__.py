"""What the compiler does with a config, and how long the result takes on a TPU. Nothing here is learned.

A run stores the chip's figures and the revision of the physics that it was trained with, and is scored with those.
Training always takes today's. So:

- To change a chip's figure, edit it in `target.py`.
- To add a term, raise `REVISION` there. Add the term, with that as its `since`, to `layout/terms.py` or
  `tile/timing.py`. Never rename or remove a term.
- To change a rule or a constant, raise `REVISION`. Move the old rule to `legacy/`, as `revision_1.py` has them, and
  name it in `revisions.py`. Today's rules never ask for the revision.

`tests/test_later_releases.py` pins the terms and inputs of each revision. Before a release,
`python -m scripts.maintain.pin_terms` adds the new ones, and `build_weights` lets the shipped weights use them.
"""
