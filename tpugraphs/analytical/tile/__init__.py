"""What a tile config changes in one kernel."""
