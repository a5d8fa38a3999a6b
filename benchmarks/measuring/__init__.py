"""What gpu.py and speed.py share: running commands against a deadline, timing them, and judging their results."""
