"""`tpugraphs compete`: from the download to a checked submission, within a budget of time."""
