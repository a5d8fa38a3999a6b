"""Method definitions and their drivers."""
