"""Opening and scoring the runs of earlier releases. It is imported only when such a run is used."""
