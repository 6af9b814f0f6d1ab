"""The times measured on TPUs that the timing model is fitted to and evaluated on."""
