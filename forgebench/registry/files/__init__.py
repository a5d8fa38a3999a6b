"""Files' hashes, and noticing when they change."""
