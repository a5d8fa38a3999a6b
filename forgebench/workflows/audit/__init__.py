"""`forge audit`: how much of a gap between two scores is convention."""
