"""Drawing meshes and splats."""
