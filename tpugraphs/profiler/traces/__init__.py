"""What was measured on a TPU: a trace on its program, and a chip fitted to such times."""
