"""Where each cell stands, and its numbers."""
