"""Proposing configs, measuring them, and explaining the difference between two."""
