"""`forge demo`: a small benchmark, scored end to end."""
