"""A registry and evaluator for image-to-3D generators."""
