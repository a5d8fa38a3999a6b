"""Study files: reading one, and registering what it declares."""
