"""The arrays that these architectures read. They need no torch."""
