"""Readers for dataset layouts, cameras and object lists."""
