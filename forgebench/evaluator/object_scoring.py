"""The metrics of jobs that share an object, as tasks for a task pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torch.profiler import record_function as stage

from forgebench.evaluator.appearance.clip_queue import ClipQueue
from forgebench.evaluator.appearance.reference import Networks, Reference
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry.surfaces import Surface, surface_metrics
from forgebench.evaluator.geometry.volume import volume_iou
from forgebench.evaluator.inputs.loading import ViewLayout
from forgebench.evaluator.pending_scores import PendingScores
from forgebench.evaluator.render.drawing import ObjectScene
from forgebench.evaluator.task_pool import TaskPool
from forgebench.jobs import ScoreJob

# Past these, torch shares out each operation well enough, and several tasks at once would multiply a large memory.
_SMALL_ATLAS_PIXELS, _SMALL_MESH_FACES = 1 << 20, 2_000_000
_TASKS_AT_ONCE = 32  # their crops wait in memory for CLIP


def score_object(
    scene: ObjectScene, jobs: Sequence[ScoreJob], networks: Networks, pool: TaskPool, clip_queue: ClipQueue
) -> list[PendingScores]:
    """`jobs` is one of the scene's rounds. The `clip` values are unset until `clip_queue.flush`."""
    pending = {job: PendingScores(job, flags=scene.flags(job)) for job in jobs}
    for job in jobs:
        if job.views:
            networks.digests(job.protocol)  # loaded here, so that no two tasks do it
    light = pool.size > 1 and all(_is_light(scene, job) for job in jobs)
    small_layouts = []
    for layout in scene.atlases():
        if light and layout.atlas.height * layout.atlas.width <= _SMALL_ATLAS_PIXELS:
            small_layouts.append(layout)
        else:
            # Job by job, since a GPU's atlas may hold hundreds of crops for each.
            for waiting in _appearance(scene, layout, pending, networks):
                clip_queue.take(waiting, pool)
    # The longest go first and the shortest last, so that the cores finish together.
    tasks: list[Callable[[], list[ClipQueue] | None]] = [
        partial(_surfaces, scene, pending),
        *(partial(list, _appearance(scene, layout, pending, networks)) for layout in small_layouts),
        partial(_volumes, scene, pending),
    ]
    at_once = _TASKS_AT_ONCE if light else 1
    for start in range(0, len(tasks), at_once):
        for queues in pool.run(tasks[start : start + at_once]):
            for waiting in queues or ():
                clip_queue.take(waiting, pool)
    return list(pending.values())


def _is_light(scene: ObjectScene, job: ScoreJob) -> bool:
    # VGG's features are over ten times the size of AlexNet's.
    if job.prediction.kind != "mesh" or job.protocol.lpips_net == "vgg":
        return False
    meshes = [scene.mesh(job.prediction), *([scene.gt(job)] if job.gt else [])]
    return all(len(mesh.faces) <= _SMALL_MESH_FACES for mesh in meshes)


def _appearance(
    scene: ObjectScene, layout: ViewLayout, pending: dict[ScoreJob, PendingScores], networks: Networks
) -> Iterator[ClipQueue]:
    """Yields the atlas's queue after each job. It is its own, so that CLIP's batches do not depend on task order."""
    waiting = ClipQueue()
    references = reference = None
    for drawn in scene.draw_atlas(layout, list(pending)):
        if reference is None or drawn.references is not references:
            references, reference = drawn.references, None  # free the last protocol's features first
            reference = Reference(
                networks, waiting, references.protocol, layout.atlas, references.photo, references.gt_render
            )
        pending[drawn.job].views.append((drawn.tiles, reference.compare(drawn.render)))
        yield waiting


def _surfaces(scene: ObjectScene, pending: dict[ScoreJob, PendingScores]) -> None:
    gt_surfaces: dict[str, Surface] = {}
    for job, scores in pending.items():
        if job.geometry and job.protocol.samples_surfaces:
            with stage("forge: surface"):
                name, engine = job.protocol.engine, engine_for(job.protocol, scene.device)
                if name not in gt_surfaces:
                    gt_surfaces[name] = Surface.of(scene.gt(job), engine)
                pred = Surface.of(scene.mesh(job.prediction), engine)
                scores.geometry.update(surface_metrics(pred, gt_surfaces[name], engine))


def _volumes(scene: ObjectScene, pending: dict[ScoreJob, PendingScores]) -> None:
    for job, scores in pending.items():
        if job.geometry and "vol_iou" in job.protocol.metrics:
            with stage("forge: volume"):
                scores.geometry["vol_iou"] = volume_iou(scene.mesh(job.prediction), scene.gt(job))
