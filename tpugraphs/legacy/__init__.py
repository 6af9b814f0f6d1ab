"""Opening what runs of formats 1 and 2 hold. It is imported only when such a run is."""
