"""`forge check`: find a dataset's own faults."""
