"""`--place fit`: a global similarity fit that stray and missing parts do not mislead."""
