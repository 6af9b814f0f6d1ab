"""The recipe of the collection layout:jax:random. Run it as `python -m scripts.corpus.build`."""
