"""`forge todo` and `forge generate`: make the meshes that cells lack."""
