"""`forge demo`: make a small benchmark and some methods, and put them through the real pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from forgebench.errors import InputError, WeightsUnavailable
from forgebench.evaluator.device import pick_device
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.outputs import write_whole
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.workers.scheduler import Progress
from forgebench.workflows.claim import claim
from forgebench.workflows.demo.shapes import OBJECTS, STAND_INS, shape
from forgebench.workflows.generate.run import GenerateOptions, generate
from forgebench.workflows.prepare.run import prepare

DATASET, SETTING, UNFINISHED = "demo", "4v", "unfinished"
# Four novel views in place of the orbit's 24, so that the demo is quick on a laptop.
_SETTINGS = ("nv_set=saved",)
_MARK = ".forge-demo"
_CONTENTS = ("forge.db", "shapes", "dataset", "meshes", "generated")


@dataclass(frozen=True)
class Demo:
    db: Path
    held_back: Path  # the mesh that the unfinished method lacks
    left_out: list[WeightsUnavailable]
    problems: list[str]


def run_demo(
    folder: Path, gpu: int | None, cpu: bool, on_progress: Callable[[Progress], None], say: Callable[[str], None]
) -> Demo:
    """Everything stays inside `folder`. Repeating it does only what is left."""
    device = pick_device(gpu, cpu)
    db, meshes = folder / "forge.db", folder / "meshes"
    held_back = meshes / "held-back" / f"{OBJECTS[-1]}.glb"
    try:
        _take_folder(folder)
        say(f"making {len(OBJECTS)} textured shapes, their photos and {len(STAND_INS)} stand-in methods in {folder}")
        for name in OBJECTS:
            _write_once(folder / "shapes" / f"{name}.glb", shape(name))
            for method, (_, make) in STAND_INS.items():
                withheld = (method, name) == (UNFINISHED, held_back.stem)
                _write_once(held_back if withheld else meshes / method / f"{name}.glb", make(name))
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}); name another folder: forge demo DIR") from error
    prepared = prepare(folder / "shapes", folder / "dataset", device, res=384)

    say(f"loading the networks on {device}; the first time, their weights are downloaded")
    evaluator = Evaluator(device)
    metrics, left_out = _metrics_to_be_had(evaluator)
    with open_registry(db, "create") as registry:
        add_dataset(registry, DATASET, prepared.exp, prepared.protocol, [*_SETTINGS, metrics])
        say("carving a visual hull of each shape from its four input photos")
        (hulls,) = generate(registry, DATASET, SETTING, "visual-hull", GenerateOptions())
        for method, (placement, _) in STAND_INS.items():
            add_meshes(registry, DATASET, SETTING, method, meshes / method, placement)

    say("placing and scoring")
    done = claim(
        db, gpu=gpu, cpu=cpu, on_progress=on_progress, say=say, make_evaluator=lambda _: evaluator, in_process=True
    )
    problems = [*prepared.skipped.values(), *hulls.failed.values(), hulls.problem]
    problems.append(f"{done.failed} job(s) failed" if done.failed else None)
    return Demo(db, held_back, left_out, [problem for problem in problems if problem])


def _take_folder(folder: Path) -> None:
    if (folder / _MARK).exists():
        return
    for name in _CONTENTS:
        if (folder / name).exists() or (folder / name).is_symlink():
            raise InputError(f"{folder / name} exists and is not the demo's; name a new folder: forge demo DIR")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_text(f"forge demo made these, and may add to them: {', '.join(_CONTENTS)}\n")


def _write_once(path: Path, mesh: Mesh) -> None:
    if not path.exists():
        write_whole(path, encode_glb(mesh))


def _metrics_to_be_had(evaluator: Evaluator) -> tuple[str, list[WeightsUnavailable]]:
    """The `metrics=` setting that leaves out each metric whose weights are unavailable, and why they are."""
    left_out: list[WeightsUnavailable] = []
    while True:
        setting = ",".join(["metrics=all", *(f"-{each.metric}" for each in left_out)])
        try:
            evaluator.require(Protocol.named(DEFAULT, [setting]))
        except WeightsUnavailable as unavailable:
            left_out.append(unavailable)
        else:
            return setting, left_out
