"""A dataset `d` of real meshes, under a protocol so small that the real evaluator scores it at once."""

import trimesh

from forgebench.evaluator.scoring import Evaluator
from forgebench.registry.db.connection import open_registry
from tests.support.registry_kit import drain

TINY = """base = "general"
metrics = ["psnr", "cd_l1", "normal_consistency"]
columns = ["psnr", "cd_l1"]
[options]
samples = 2000
[rig]
size = 32
elevations = [20]
azimuths = [0, 300]
"""


def ball(radius=0.5, colour=(200, 0, 0)):
    mesh = trimesh.creation.icosphere(3, radius)
    mesh.visual.vertex_colors = (*colour, 255)
    return mesh


def add_tiny_dataset(forge, root, gts, name="d", suffix="glb"):
    (root / "gt").mkdir()
    (root / "tiny.toml").write_text(TINY)
    for key, mesh in gts.items():
        mesh.export(root / f"gt/{key}.{suffix}")
    forge("add", "dataset", name, "--gt", "gt/{obj}." + suffix, "--protocol", "tiny.toml")


def add_shapes(forge, root, method, files, *options, dataset="d"):
    (root / method).mkdir(exist_ok=True)
    for name, shape in files.items():
        shape.export(root / method / name)
    forge("add", "meshes", dataset, "1v", method, method, *(options or ("--place", "none")))


def score_all(root):
    evaluator = Evaluator("cpu")
    with open_registry(root / "forge.db", "write") as registry:
        drain(registry, score=lambda job: evaluator.evaluate([job])[0])
