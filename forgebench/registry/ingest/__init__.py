"""Registering datasets, runs, exclusions and imported results."""
