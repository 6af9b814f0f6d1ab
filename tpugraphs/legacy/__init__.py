"""`tables`: networks that weigh hand-made costs, and their own correction by measurements."""
