"""Readers for meshes and splats."""
