"""Graphs to arrays that know the TPU's geometry, and the cache of them."""

# Stored weights and cache entries are tied to this. Raise it whenever a feature changes its meaning.
VERSION = 1
