"""The metrics of jobs that share an object, as tasks for a task pool."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.errors import InputError
from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.appearance.map_pairs import GtMaps, MapPair
from forgebench.evaluator.appearance.reference import ImagePair, Reference
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.faults import may_be_the_machine
from forgebench.evaluator.geometry.empty import empty_pair
from forgebench.evaluator.geometry.replay import can_replay, replayed_values
from forgebench.evaluator.geometry.surface import Surface
from forgebench.evaluator.geometry.surfaces import MeshPair, SurfacePair
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.inputs.loading import ViewLayout
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.pending_scores import AtlasValues, PendingScores
from forgebench.evaluator.render.drawing import ObjectScene, tiles_of
from forgebench.evaluator.task_pool import TaskPool
from forgebench.jobs import F_CURVE_THRESHOLDS, ScoreJob
from forgebench.metrics.declaration import POINT_OPTIONS, SURFACE_OPTIONS, Input, Metric
from forgebench.metrics.f_score import f_scores

# Past these, torch shares out each operation well enough, and several tasks at once would multiply a large memory.
_SMALL_ATLAS_PIXELS, _SMALL_MESH_FACES, _FEW_SPLATS = 1 << 20, 2_000_000, 500_000
_TASKS_AT_ONCE = 32  # their crops wait in memory for the embedding queue


def score_object(
    scene: ObjectScene, jobs: Sequence[ScoreJob], networks: Networks, pool: TaskPool, queue: EmbeddingQueue
) -> list[PendingScores]:
    """Compute the metrics of one of the scene's rounds. Values made from embeddings are unset until `queue.flush`."""
    pending = {job: PendingScores(job, scene.flags(job), scene.failures[job]) for job in jobs}
    # The networks are loaded here, so that no two tasks do it.
    loaded = [networks.of(each.network, job.protocol) for job in jobs for each in scene.metrics(job) if each.network]
    light = pool.size > 1 and not any(net.large for net in loaded) and all(_is_light(scene, job) for job in jobs)
    small_layouts = []
    for layout in scene.atlases():
        if light and layout.atlas.height * layout.atlas.width <= _SMALL_ATLAS_PIXELS:
            small_layouts.append(layout)
        else:
            # Job by job, since a GPU's atlas may hold hundreds of crops for each.
            for waiting in _images(scene, layout, pending, networks):
                queue.take(waiting, pool)
    # The longest go first and the shortest last, so that the cores finish together.
    tasks: list[Callable[[], list[EmbeddingQueue] | None]] = [
        partial(_surfaces, scene, pending),
        *(partial(list, _images(scene, layout, pending, networks)) for layout in small_layouts),
        partial(_meshes, scene, pending),
    ]
    at_once = _TASKS_AT_ONCE if light else 1
    for start in range(0, len(tasks), at_once):
        for queues in pool.run(tasks[start : start + at_once]):
            for waiting in queues or ():
                queue.take(waiting, pool)
    return list(pending.values())


def _is_light(scene: ObjectScene, job: ScoreJob) -> bool:
    if job.prediction.kind == "images":
        return False
    if job.prediction.kind == "splats" and len(scene.splats(job).opacities) > _FEW_SPLATS:
        return False
    meshes = [scene.mesh(job)] if job.prediction.kind == "mesh" else []
    meshes += [scene.gt(job)] if job.gt else []
    return all(len(mesh.faces) <= _SMALL_MESH_FACES for mesh in meshes)


def _images(
    scene: ObjectScene, layout: ViewLayout, pending: dict[ScoreJob, PendingScores], networks: Networks
) -> Iterator[EmbeddingQueue]:
    """Yield the atlas's queue after each job. It is its own, so that batches do not depend on the tasks' order."""
    waiting = EmbeddingQueue()
    references = reference = None
    for drawn in scene.draw_atlas(layout, list(pending)):
        if reference is None or drawn.references is not references:
            references, reference = drawn.references, None  # free the last reference's features first
            images = references.photo, references.gt_render, references.origin
            reference = Reference(networks, waiting, references.protocol, layout.atlas, *images)
        job, has_photo = drawn.job, references.photo is not None
        metrics = [metric for metric in scene.metrics(job, Input.IMAGES) if has_photo or not metric.needs_photo]
        pair = reference.pair(drawn.render, job.protocol)
        values = _compute(scene, job, metrics, pair)
        pending[job].atlases.append(AtlasValues(drawn.tiles, values, pair.covered_share if has_photo else None))
        del pair  # it holds the reference's features too
        yield waiting
    references = reference = None
    _maps(scene, layout, pending, networks)


def _maps(scene: ObjectScene, layout: ViewLayout, pending: dict[ScoreJob, PendingScores], networks: Networks) -> None:
    gt_maps: dict[DeviceMesh, GtMaps] = {}
    for job, scores in pending.items():
        if (metrics := scene.metrics(job, Input.MAPS)) and (tiles := tiles_of(job, layout)):
            if (gt := scene.gt(job)) not in gt_maps:
                gt_maps[gt] = GtMaps(scene.maps(job, layout, of_gt=True), layout.atlas, gt.extent)
            pair = MapPair(scene.maps(job, layout), gt_maps[gt], job.protocol, networks)
            scores.atlases.append(AtlasValues(tiles, _compute(scene, job, metrics, pair), None))


def _surfaces(scene: ObjectScene, pending: dict[ScoreJob, PendingScores]) -> None:
    gt_surfaces: dict[Hashable, Surface] = {}
    pair = last = None
    for job, scores in pending.items():
        if metrics := scene.metrics(job, Input.SURFACES):
            try:
                with stage("forge: surface"):
                    # An audit scores the same points under several forms of a metric.
                    points = job.prediction, [getattr(job.protocol, option) for option in SURFACE_OPTIONS]
                    pair = (
                        pair.under(job.protocol) if pair and points == last else _surface_pair(scene, job, gt_surfaces)
                    )
                    last = points
                    if _replays(scene, job, pair):
                        scores.f_curve, values = replayed_values(pair, metrics)
                        scores.geometry.update(values)
                    else:
                        scores.f_curve = f_scores(pair, F_CURVE_THRESHOLDS)
            except InputError as error:
                scene.fail(job, metrics, InputError(f"{job.prediction.source.path}: {error}"))
            else:
                left = [metric for metric in metrics if metric.name not in scores.geometry]
                scores.geometry.update(_compute(scene, job, left, pair))


def _replays(scene: ObjectScene, job: ScoreJob, pair: SurfacePair) -> bool:
    """The last try computes each metric by itself, so that a faulty one fails alone."""
    return (
        job.prediction.kind == "mesh" and not scene.is_last_try and can_replay(pair, [scene.mesh(job), scene.gt(job)])
    )


def _surface_pair(scene: ObjectScene, job: ScoreJob, gt_surfaces: dict[Hashable, Surface]) -> SurfacePair:
    protocol, gt = job.protocol, scene.gt(job)
    engine = engine_for(protocol, scene.device)
    if (key := (gt, *(getattr(protocol, option) for option in POINT_OPTIONS))) not in gt_surfaces:
        gt_surfaces[key] = Surface.of(gt, engine, protocol, is_gt=True)
    if job.prediction.kind == "empty":
        return empty_pair(gt, gt_surfaces[key], protocol, engine)
    return SurfacePair.of(Surface.of(scene.mesh(job), engine, protocol), gt_surfaces[key], protocol, engine)


def _meshes(scene: ObjectScene, pending: dict[ScoreJob, PendingScores]) -> None:
    for job, scores in pending.items():
        if metrics := scene.metrics(job, Input.MESHES):
            pair = MeshPair(scene.mesh(job), scene.gt(job), job.protocol)
            scores.geometry.update(_compute(scene, job, metrics, pair))


def _compute(
    scene: ObjectScene, job: ScoreJob, metrics: Sequence[Metric], pair: ImagePair | MapPair | SurfacePair | MeshPair
) -> dict[str, Tensor]:
    values = {}
    for metric in metrics:
        try:
            with stage(f"forge: {metric.name}"):
                values[metric.name] = metric.compute(pair)
        except InputError as error:
            scene.fail(job, [metric], InputError(f"{job.prediction.source.path}: {error}"))
        except Exception as error:
            if not scene.is_last_try or may_be_the_machine(error):
                raise
            cause = f"{job.prediction.source.path}: {metric.name} raised {type(error).__name__}: {error}"
            scene.fail(job, [metric], InputError(cause))
    return values
