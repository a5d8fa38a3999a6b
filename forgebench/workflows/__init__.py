"""Where the registry and the evaluator meet."""
