"""The schema, the connection, and what each file system allows."""
