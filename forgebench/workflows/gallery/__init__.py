"""The pictures of `forge report` and `forge show --png`."""
