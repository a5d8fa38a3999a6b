"""`forge prepare`: make a dataset from frames or meshes."""
