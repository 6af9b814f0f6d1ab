"""What a scorer is, the networks of `gnn`, trust, and users' own modules as scorers."""
