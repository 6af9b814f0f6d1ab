"""What would make a program faster: a rewrite, another size or another config."""
