"""`forge merge`: take in another registry."""
