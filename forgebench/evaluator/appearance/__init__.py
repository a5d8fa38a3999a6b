"""The metrics of image pairs."""
