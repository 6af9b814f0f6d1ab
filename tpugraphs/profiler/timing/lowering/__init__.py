"""From a program to the kernels that XLA would run: canonicalization, layouts, fusion and copy insertion."""
