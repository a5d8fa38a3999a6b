"""Tables, statistics, exports and HTML, from registry rows."""
