"""How long a program takes on a chip: its kernels, what each counts up, and the rates at which a chip does that."""
