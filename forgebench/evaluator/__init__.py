"""Plain data in, numbers out: rendering, appearance, geometry and placement."""
