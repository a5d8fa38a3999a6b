"""`forge report`: the static site."""
