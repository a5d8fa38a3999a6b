"""The pictures of `forge report`, `forge show --png` and `forge figure`."""
