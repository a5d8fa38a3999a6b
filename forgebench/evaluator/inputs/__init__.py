"""Decoding a job's files and moving them to the device."""
