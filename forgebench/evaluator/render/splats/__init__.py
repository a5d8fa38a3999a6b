"""A forward renderer for 3D Gaussian splats, by the rules of gsplat 1.5.3."""
