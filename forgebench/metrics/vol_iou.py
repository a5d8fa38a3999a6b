"""Intersection over union of two meshes' voxelised solids."""

from forgebench.metrics.declaration import MESH_OPTIONS, Better, Input, Metric

METRICS = [Metric("vol_iou", "IoU", Input.MESHES, Better.HIGHER, MESH_OPTIONS, low=0, high=1)]
