"""`forge export`: cells, lock files, placed meshes and renders, under one manifest."""
