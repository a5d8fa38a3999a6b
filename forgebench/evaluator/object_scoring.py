"""The metrics of jobs that share an object, as tasks for a crew."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torch.profiler import record_function as stage

from forgebench.evaluator.appearance.clip_queue import ClipQueue
from forgebench.evaluator.appearance.reference import Networks, Reference
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry.surfaces import Surface, surface_metrics
from forgebench.evaluator.geometry.volume import volume_iou
from forgebench.evaluator.inputs.loading import SheetOfViews
from forgebench.evaluator.pending_scores import Tally
from forgebench.evaluator.render.drawing import ObjectScene
from forgebench.evaluator.task_pool import Crew
from forgebench.jobs import ScoreJob

# Past these, torch shares out each operation well enough, and several tasks at once would multiply a large memory.
_SMALL_SHEET_PIXELS, _SMALL_MESH_FACES = 1 << 20, 2_000_000
_TASKS_AT_ONCE = 32  # their crops wait in memory for CLIP


def score_object(
    scene: ObjectScene, jobs: Sequence[ScoreJob], networks: Networks, crew: Crew, clip_queue: ClipQueue
) -> list[Tally]:
    """`jobs` is one of the scene's rounds. The tallies' CLIP values wait for `clip_queue.flush`."""
    tallies = {job: Tally(job, flags=scene.flags(job)) for job in jobs}
    for job in jobs:
        if job.views:
            networks.digests(job.protocol)  # loaded here, so that no two tasks do it
    light = crew.size > 1 and all(_is_light(scene, job) for job in jobs)
    small_pages = []
    for page in scene.pages():
        if light and page.sheet.height * page.sheet.width <= _SMALL_SHEET_PIXELS:
            small_pages.append(page)
        else:
            # Job by job, since a GPU's sheet may hold hundreds of crops for each.
            for waiting in _appearance(scene, page, tallies, networks):
                clip_queue.take(waiting, crew)
    # The longest go first and the shortest last, so that the cores finish together.
    tasks: list[Callable[[], list[ClipQueue] | None]] = [
        partial(_surfaces, scene, tallies),
        *(partial(list, _appearance(scene, page, tallies, networks)) for page in small_pages),
        partial(_volumes, scene, tallies),
    ]
    at_once = _TASKS_AT_ONCE if light else 1
    for start in range(0, len(tasks), at_once):
        for queues in crew.run(tasks[start : start + at_once]):
            for waiting in queues or ():
                clip_queue.take(waiting, crew)
    return list(tallies.values())


def _is_light(scene: ObjectScene, job: ScoreJob) -> bool:
    # VGG's features are over ten times the size of AlexNet's.
    if job.prediction.kind != "mesh" or job.protocol.lpips_net == "vgg":
        return False
    meshes = [scene.mesh(job.prediction), *([scene.gt(job)] if job.gt else [])]
    return all(len(mesh.faces) <= _SMALL_MESH_FACES for mesh in meshes)


def _appearance(
    scene: ObjectScene, page: SheetOfViews, tallies: dict[ScoreJob, Tally], networks: Networks
) -> Iterator[ClipQueue]:
    """Yields the sheet's queue after each job. It is its own, so that CLIP's batches do not depend on task order."""
    waiting = ClipQueue()
    backdrop = reference = None
    for drawn in scene.draw_page(page, list(tallies)):
        if reference is None or drawn.backdrop is not backdrop:
            backdrop, reference = drawn.backdrop, None  # free the last protocol's features first
            reference = Reference(networks, waiting, backdrop.protocol, page.sheet, backdrop.photo, backdrop.gt_render)
        tallies[drawn.job].views.append((drawn.tiles, reference.compare(drawn.render)))
        yield waiting


def _surfaces(scene: ObjectScene, tallies: dict[ScoreJob, Tally]) -> None:
    gt_surfaces: dict[str, Surface] = {}
    for job, tally in tallies.items():
        if job.geometry and job.protocol.samples_surfaces:
            with stage("forge: surface"):
                name, engine = job.protocol.engine, engine_for(job.protocol, scene.device)
                if name not in gt_surfaces:
                    gt_surfaces[name] = Surface.of(scene.gt(job), engine)
                pred = Surface.of(scene.mesh(job.prediction), engine)
                tally.geometry.update(surface_metrics(pred, gt_surfaces[name], engine))


def _volumes(scene: ObjectScene, tallies: dict[ScoreJob, Tally]) -> None:
    for job, tally in tallies.items():
        if job.geometry and "vol_iou" in job.protocol.metrics:
            with stage("forge: volume"):
                tally.geometry["vol_iou"] = volume_iou(scene.mesh(job.prediction), scene.gt(job))
