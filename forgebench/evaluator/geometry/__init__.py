"""The metrics of surfaces and solids."""
