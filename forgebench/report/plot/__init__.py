"""`forge plot`: metrics against a tag or the setting."""
