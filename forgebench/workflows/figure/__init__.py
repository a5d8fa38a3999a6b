"""`forge figure`: the qualitative grid of a paper."""
