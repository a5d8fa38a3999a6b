"""`forge compare`: paired differences and their significance."""
