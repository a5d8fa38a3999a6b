"""`forge audit` for geometry: how much of a gap between two distances is protocol."""
