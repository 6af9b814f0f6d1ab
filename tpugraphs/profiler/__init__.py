"""Where a program's time goes and what would save some, with no trained model."""
