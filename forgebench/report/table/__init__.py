"""`forge table`: a row for each method."""
