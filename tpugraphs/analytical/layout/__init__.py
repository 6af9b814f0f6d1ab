"""The analytical model for layout configs: what a config changes in the runtime of a whole program.

The runtime is a sum of terms that do not overlap, plus a launch for each kernel. A collective counts as one pass over
HBM, and only matmuls and convolutions have arithmetic.

A config *forces* layouts on some tensors. In the dataset these are **hints**, which the compiler may ignore or
override. In a user's program they are **mandatory**. A config is priced in these steps:

1. Ops that keep a layout join their tensors into regions, each with one layout.
2. The compiler accepts or ignores each layout that the config forces.
3. A region takes the first accepted layout of its leaders, or else its cheapest layout.
4. Each op works in the layout that arrives if it can, and otherwise has the tensor copied.
5. The resulting layouts cost HBM traffic with its padding, copies, and time on the MXU and the VPU.

Read `analysis.py` first, which defines a site, and then `pricing.py`, which joins the steps.

What is found in the program, whatever the config:

- `analysis.py`: `ProgramAnalysis`, which gathers the rest of this list.
- `tensors.py`: each node's shape and padding, and the *cell* that stands for a layout.
- `nesting.py`: computations, loops, and how often each node runs.
- `traffic.py`: the tensors that pass through HBM after fusion.
- `regions.py`: the regions (step 1).
- `tuples.py`: which nodes hold the same element of a tuple, so that a region can go round a loop.
- `propagation.py`: how a layout passes between regions through a broadcast or a reduce.
- `matmuls.py`: the operands, dimension roles and FLOPs of dots and convolutions.

The tables that are filled once for a graph:

- `pins.py`: the tensors whose layout is set from outside.
- `choices.py`: what each option of each knob forces.
- `hints.py`: which forced layouts the compiler ignores (step 2).
- `leaders.py`: which tensors decide a region's layout (step 3).
- `arithmetic.py`: time on the MXU and the VPU in each layout.
- `site_tables.py`: what each layout would cost each site and each region.

Pricing configs:

- `situations.py`: the layouts that a site receives and uses under a config (steps 3 and 4).
- `terms.py`: the named terms (step 5). To add one, see the guide in `tpugraphs.analytical`.
- `pricing.py`: `Pricing`, which holds the tables and sums the terms over many configs.
"""
