"""Losses, the training loop, and cross-validation."""
