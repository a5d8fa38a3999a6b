"""`forge eval`: from patterns of GT meshes and of predictions to scored cells, in one call."""
