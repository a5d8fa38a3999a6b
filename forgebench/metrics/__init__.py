"""One declaration for each metric. Every module here that defines `METRICS` is found by `catalogue`."""
