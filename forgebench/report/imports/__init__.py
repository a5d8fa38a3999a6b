"""`forge import`: another evaluator's results."""
