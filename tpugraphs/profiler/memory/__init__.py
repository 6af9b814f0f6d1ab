"""How much HBM a program needs: a schedule of its steps, the liveness of its buffers, and their peak."""
