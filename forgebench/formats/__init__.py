"""Readers for meshes, cameras, photos and dataset layouts."""
