"""Readers for images."""
