"""`--place align`: the FORGE3D protocol's placement, whose scale comes from the bounding box."""
