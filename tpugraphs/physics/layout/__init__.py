"""What a layout config changes in a whole program."""
