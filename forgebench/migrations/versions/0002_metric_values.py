"""Store each value under its own metric.

What is said here of metrics and protocols is what held under `0001`. Importing today's would let the upgrade drift.
"""

import json
import sqlite3
from collections import defaultdict
from typing import NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


class OldMetric(NamedTuple):
    heading: str
    computed_on: str
    better: str
    options: tuple[str, ...]  # the flags that change it
    digits: int = 4


_SURFACE = ("engine",)
_RENDER = ("engine", "antialias")
_IMAGE = (*_RENDER, "ref", "alpha", "ref_background", "pred_background", "clamp", "quantise", "ref_quantise")
METRICS = {
    "lpips": OldMetric("LPIPS", "images", "lower", (*_IMAGE, "lpips_net", "lpips_range")),
    "ssim": OldMetric("SSIM", "images", "higher", (*_IMAGE, "ssim_border")),
    "psnr": OldMetric("PSNR", "images", "higher", (*_IMAGE, "psnr_pool", "psnr_cap"), digits=2),
    "clip": OldMetric("CLIP", "images", "higher", (*_IMAGE, "clip_weights")),
    "coverage": OldMetric("coverage", "images", "higher", _RENDER),
    "cd_l1": OldMetric("CD-L1", "surfaces", "lower", _SURFACE),
    "f01": OldMetric("F@0.01", "surfaces", "higher", _SURFACE),
    "f02": OldMetric("F@0.02", "surfaces", "higher", _SURFACE),
    "f05": OldMetric("F@0.05", "surfaces", "higher", _SURFACE),
    "normal_consistency": OldMetric("NC", "surfaces", "higher", _SURFACE),
    "vol_iou": OldMetric("IoU", "meshes", "higher", ()),
    "cd_l1_rel": OldMetric("CD-L1 rel", "surfaces", "lower", _SURFACE),
    "f01_rel": OldMetric("F@0.01 rel", "surfaces", "higher", _SURFACE),
}
VIEW_METRICS = [name for name, metric in METRICS.items() if metric.computed_on == "images"]
GEOMETRY_METRICS = [name for name in METRICS if name not in VIEW_METRICS]

_NOT_VALUE_FLAGS = ("convention", "nv_set", "min_vis", "min_px", "split", "align_tiebreak")
_DEFAULTS = (
    "metrics=all engine=default antialias=on ref=photo alpha=masked ref_background=white pred_background=white "
    "clamp=on quantise=none ref_quantise=none psnr_pool=image psnr_cap=none ssim_border=valid lpips_net=alex "
    "lpips_range=signed clip_weights=openai"
)
_PRESETS = {"toys300": "alpha=premultiplied", "nerf": "metrics=lpips,ssim,psnr"}
_BLACK = "ref_background=black pred_background=black"
_BRUSH = f"{_BLACK} clamp=off quantise=round ssim_border=zero"
_CONVENTIONS = {
    "forge3d": "",
    "brush": f"{_BRUSH} alpha=premultiplied_bytes",
    "brush_masked": f"{_BRUSH} alpha=straight",
    "legacy_splat": "alpha=premultiplied pred_background=black clamp=off psnr_cap=100.0",
    "inria": f"{_BLACK} alpha=premultiplied quantise=round ref_quantise=truncate64 ssim_border=zero "
    "lpips_net=vgg lpips_range=unit",
    "gsplat": f"{_BLACK} alpha=straight ssim_border=mirror",
    "nerfbaselines": "alpha=premultiplied quantise=truncate ref_quantise=truncate32",
}

_NAMES = "dataset, setting, method, object, exclusion, revision, value_flags"


def _side_by_side(metrics: list[str]) -> str:
    return ", ".join(f"max(CASE metric WHEN '{name}' THEN value END) AS {name}" for name in metrics)


# For people with sqlite3 or Datasette; docs/reference/registry.md describes them. These replace any of the same name.
VIEWS = {
    "failures": """
        SELECT cell_id, dataset, setting, method, object_id, object.name AS object, reason
        FROM cells JOIN failure USING (run_id) JOIN object ON object.id = object_id
        WHERE NOT EXISTS (
            SELECT 1 FROM artifact JOIN file ON file.id = file_id WHERE artifact.run_id = failure.run_id
            AND artifact.object_id = failure.object_id AND sha256 IS NOT unusable_sha256)""",
    "predictions": """
        SELECT cell_id, dataset, setting, method, object_id, object.name AS object, exclusion,
               coalesce(raw.kind, 'images') AS kind, raw.path, raw.sha256, gt.sha256 AS gt_sha256,
               CASE WHEN file_id IS NULL THEN 'none' ELSE placement END AS placement, run_id
        FROM cells JOIN artifact USING (run_id) JOIN object ON object.id = object_id
        LEFT JOIN file AS raw ON raw.id = file_id LEFT JOIN file AS gt ON gt.id = gt_id
        WHERE (cell_id, object_id) NOT IN (SELECT cell_id, object_id FROM failures)
        UNION ALL
        SELECT cell_id, cells.dataset, cells.setting, cells.method, object_id, object, exclusion,
               'empty', NULL, 'empty', gt.sha256, 'none', run_id
        FROM failures JOIN cells USING (cell_id) JOIN object ON object.id = object_id
        LEFT JOIN file AS gt ON gt.id = gt_id""",
    "current_scores": """
        SELECT score.id AS score_id, cell_id, dataset, setting, method, object, exclusion,
               prediction_sha256, score.gt_sha256, transform
        FROM predictions JOIN score USING (cell_id, object_id)
        WHERE score.gt_sha256 = coalesce(predictions.gt_sha256, '')
          AND CASE kind WHEN 'images' THEN score.id = (
              SELECT max(id) FROM score AS other WHERE other.run_id = predictions.run_id
              AND other.cell_id = score.cell_id AND other.object_id = score.object_id)
              ELSE prediction_sha256 = predictions.sha256 END
          AND (transform = '') = (placement = 'none')
          AND (transform = '' OR transform IN (
              SELECT transform FROM placement AS placed WHERE placed.cell_id = score.cell_id
              AND placed.object_id = score.object_id AND parent_sha256 = prediction_sha256
              AND placed.name = predictions.placement ORDER BY id DESC LIMIT 1))""",
    "scores": f"""
        SELECT score_id, {_NAMES}, prediction_sha256, gt_sha256, transform,
               (SELECT nullif(json_group_object(key, value), '{{}}') FROM (
                    SELECT key, value FROM result, json_each(remarks)
                    WHERE result.score_id = held.score_id AND instr(result_ids, ',' || result.id || ',')
                    GROUP BY key)) AS flags
        FROM (SELECT current_scores.*, revision, value_flags, ',' || group_concat(result.id) || ',' AS result_ids
              FROM current_scores JOIN variant_metric USING (cell_id) JOIN result USING (score_id)
              WHERE NOT retired AND metric_id IN (SELECT value FROM json_each(metric_ids))
              GROUP BY {_NAMES}) AS held""",
    "metric_values": """
        SELECT dataset, setting, method, object, exclusion, variant_metric.revision, value_flags,
               metric.name AS metric, metric_revision, heading, better, tag, kind, visibility, mask_px, value
        FROM current_scores JOIN variant_metric USING (cell_id) JOIN metric ON metric.id = variant_metric.metric_id
        JOIN result USING (score_id)
        JOIN result_value ON result_id = result.id AND result_value.metric_id = metric.id
        LEFT JOIN object_view ON object_view.id = view_id
        WHERE NOT retired AND (view_id = 0 OR is_current)""",
    "view_results": f"""
        SELECT {_NAMES}, tag, kind, visibility, mask_px, {_side_by_side(VIEW_METRICS)}
        FROM metric_values WHERE tag IS NOT NULL GROUP BY {_NAMES}, kind, tag""",
    "geometry_results": f"""
        SELECT {_NAMES}, {_side_by_side(GEOMETRY_METRICS)}
        FROM metric_values WHERE tag IS NULL GROUP BY {_NAMES}""",
    "attempts": """
        SELECT dataset, setting, method, object.name AS object, signature, step, outcome, cause, host, pid,
               datetime(started, 'unixepoch') AS started, datetime(finished, 'unixepoch') AS finished,
               record AS provenance
        FROM attempt JOIN cells USING (cell_id) JOIN object ON object.id = object_id
        LEFT JOIN provenance ON provenance.id = provenance_id""",
}


def upgrade() -> None:
    db = op.get_bind().connection.driver_connection
    assert isinstance(db, sqlite3.Connection)
    for name in VIEWS:
        op.execute(f"DROP VIEW IF EXISTS {name}")
    old_scores = _read_old_scores(db)
    op.drop_table("score")
    _create_tables()
    _move_values(db, old_scores)
    op.drop_table("view_score")
    op.drop_table("geometry_score")
    _sign_attempts()
    _respell_metric_lists(db)
    _set_trimmed_placements_aside(db)
    _keep_protocols_as_data(db)
    _forget_stamps_of_clouds(db)
    _create_user_metrics()
    _create_failures_and_costs()
    _create_holds()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _keep_protocols_as_data(db: sqlite3.Connection) -> None:
    """Make room for users' protocol files, and give the orbit's rows their cameras. Their digests stay as they are."""
    for table in ("dataset", "protocol"):
        op.add_column(table, sa.Column("definition", sa.String()))
    if db.execute("SELECT 1 FROM object_view WHERE kind = 'orbit'").fetchone():
        # This cannot drift: the default rig is the orbit of `0001`, and stored digests depend on its staying so.
        from forgebench.protocols.rig import Rig
        from forgebench.registry.ingest.views import rig_cameras

        db.create_function("orbit_camera", 1, rig_cameras(Rig()).get)
        db.execute("UPDATE object_view SET camera = orbit_camera(tag) WHERE kind = 'orbit'")


def _forget_stamps_of_clouds(db: sqlite3.Connection) -> None:
    """Have each PLY that was never scored examined again, since a point cloud was registered as a mesh."""
    db.execute(
        """UPDATE file SET stamp = '' WHERE kind = 'mesh' AND path LIKE '%.ply' AND side_files IS NULL
           AND sha256 NOT IN (SELECT prediction_sha256 FROM score UNION SELECT gt_sha256 FROM score)"""
    )


def _create_user_metrics() -> None:
    op.create_table(
        "user_metric",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False, unique=True),
        sa.Column("computed_on", sa.String(), nullable=False),
        sa.Column("better", sa.String(), nullable=False),
        sa.Column("function", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("path", sa.String()),
        sa.Column("updated", sa.Float(), nullable=False),
    )


def _create_failures_and_costs() -> None:
    op.create_table(
        "failure",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("run.id"), primary_key=True),
        sa.Column("object_id", sa.Integer(), sa.ForeignKey("object.id"), primary_key=True),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("unusable_sha256", sa.String()),
    )
    op.create_table(
        "cost",
        sa.Column("cell_id", sa.Integer(), sa.ForeignKey("cell.id"), primary_key=True),
        sa.Column("object_id", sa.Integer(), sa.ForeignKey("object.id"), primary_key=True),
        sa.Column("prediction_sha256", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("value", sa.Float(), nullable=False),
        sa.Column("basis", sa.String(), nullable=False),
    )


def _create_holds() -> None:
    op.add_column("dataset", sa.Column("lists", sa.String()))
    op.add_column("dataset", sa.Column("list_problem", sa.String()))
    # Whatever placement a cell of `0001` has counts as stated.
    op.add_column("run", sa.Column("placement_stated", sa.Boolean(), nullable=False, server_default="1"))
    op.add_column("run", sa.Column("replaced", sa.String(), nullable=False, server_default="[]"))
    op.add_column("run", sa.Column("accepted_recipe", sa.String()))
    op.add_column("score", sa.Column("misplaced", sa.Boolean()))
    op.create_table("home", sa.Column("folder", sa.String(), primary_key=True))
    op.create_table(
        "hold",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("run.id"), primary_key=True),
        sa.Column("cause", sa.String(), primary_key=True),
        sa.Column("detail", sa.String(), nullable=False),
    )
    op.create_table(
        "earlier_file",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("run.id"), primary_key=True),
        sa.Column("object_id", sa.Integer(), sa.ForeignKey("object.id"), primary_key=True),
        sa.Column("tag", sa.String(), primary_key=True),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("modified", sa.Integer(), nullable=False),
        sa.Column("fate", sa.String(), nullable=False),
    )


def _create_tables() -> None:
    op.create_table(
        "metric",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("options", sa.String(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("metric_revision", sa.Integer(), nullable=False),
        sa.Column("heading", sa.String(), nullable=False),
        sa.Column("computed_on", sa.String(), nullable=False),
        sa.Column("better", sa.String(), nullable=False),
        sa.Column("digits", sa.Integer(), nullable=False),
        sa.UniqueConstraint("name", "options", "revision", "metric_revision"),
    )
    op.create_table(
        "score",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("cell_id", sa.Integer(), sa.ForeignKey("cell.id"), nullable=False),
        sa.Column("object_id", sa.Integer(), sa.ForeignKey("object.id"), nullable=False),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("run.id")),
        sa.Column("prediction_sha256", sa.String(), nullable=False),
        sa.Column("gt_sha256", sa.String(), nullable=False),
        sa.Column("transform", sa.String(), nullable=False),
    )
    op.create_index("ix_score_object", "score", ["cell_id", "object_id"])
    op.create_table(
        "result",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("score_id", sa.Integer(), sa.ForeignKey("score.id"), nullable=False, index=True),
        sa.Column("attempt_id", sa.Integer(), sa.ForeignKey("attempt.id"), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.Column("metric_ids", sa.String(), nullable=False),
        sa.Column("view_ids", sa.String(), nullable=False),
        sa.Column("remarks", sa.String()),
        sa.Column("f_curve", sa.String()),
    )
    op.create_table(
        "result_value",
        sa.Column("result_id", sa.Integer(), sa.ForeignKey("result.id"), primary_key=True),
        sa.Column("metric_id", sa.Integer(), primary_key=True),
        sa.Column("view_id", sa.Integer(), primary_key=True),
        sa.Column("value", sa.Float(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "result_features",
        sa.Column("result_id", sa.Integer(), sa.ForeignKey("result.id"), primary_key=True),
        sa.Column("view_id", sa.Integer(), primary_key=True),
        sa.Column("features", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "set_value",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("value", sa.Float(), nullable=False),
    )
    op.create_table(
        "variant_metric",
        sa.Column("cell_id", sa.Integer(), sa.ForeignKey("cell.id"), primary_key=True),
        sa.Column("revision", sa.Integer(), primary_key=True),
        sa.Column("value_flags", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("metric_id", sa.Integer(), sa.ForeignKey("metric.id"), nullable=False),
    )


class OldScore(NamedTuple):
    id: int
    run_id: int | None
    revision: int
    value_flags: str
    retired: bool
    flags: str | None
    is_default: bool  # scored under its dataset's own protocol


class ScoreInputs(NamedTuple):
    cell_id: int
    object_id: int
    prediction_sha256: str
    gt_sha256: str
    transform: str


def _parsed(settings: list[str]) -> dict[str, str]:
    return dict(setting.split("=", 1) for setting in settings if setting)


def _default_flags(preset: str, settings: list[str]) -> dict[str, str]:
    """Work out the `value_flags` of a dataset's own protocol."""
    given, defaults = _parsed(settings), _parsed(_DEFAULTS.split())
    convention = _CONVENTIONS[given.get("convention", "brush" if preset == "nerf" else "forge3d")]
    flags = _parsed(_PRESETS.get(preset, "").split()) | _parsed(convention.split()) | given
    return {flag: value for flag, value in flags.items() if flag not in _NOT_VALUE_FLAGS and value != defaults[flag]}


def _listed_metrics(text: str) -> list[str]:
    """Read a stored list, which is `all`, the names to keep, or the names to leave out of all."""
    words = text.split(",")
    if text == "all" or text.startswith("-"):
        return [name for name in METRICS if f"-{name}" not in words]
    return words


def _read_old_scores(db: sqlite3.Connection) -> dict[ScoreInputs, list[OldScore]]:
    query = "SELECT cell.id, protocol, settings FROM cell JOIN dataset ON dataset.id = dataset_id"
    defaults = {
        cell_id: _default_flags(preset, json.loads(settings)) for cell_id, preset, settings in db.execute(query)
    }
    scores = defaultdict(list)
    query = f"SELECT id, run_id, revision, value_flags, retired, flags, {', '.join(ScoreInputs._fields)} FROM score"
    for score_id, run_id, old_revision, value_flags, retired, flags, *columns in db.execute(f"{query} ORDER BY id"):
        inputs = ScoreInputs(*columns)
        is_default = _parsed(value_flags.split("|")) == defaults[inputs.cell_id]
        scores[inputs].append(OldScore(score_id, run_id, old_revision, value_flags, retired, flags, is_default))
    return scores


def _move_values(db: sqlite3.Connection, old_scores: dict[ScoreInputs, list[OldScore]]) -> None:
    """Join the rows of all variants that had the same inputs.

    Where several hold one value, that of the dataset's own protocol stands and the others become history. If that one
    is waiting for `forge rescore`, no other takes its place.
    """
    variants: dict[tuple[int, int, str], dict[str, int]] = {}
    for inputs, scores in old_scores.items():
        scores.sort(key=lambda score: (not score.is_default, score.retired))
        score_id, run_id = scores[0].id, max((score.run_id for score in scores if score.run_id), default=None)
        columns = ", ".join(ScoreInputs._fields)
        db.execute(
            f"INSERT INTO score (id, run_id, {columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", (score_id, run_id, *inputs)
        )
        taken: dict[int, set[int]] = defaultdict(set)
        for old in scores:
            if (variant := (inputs.cell_id, old.revision, old.value_flags)) not in variants:
                variants[variant] = _add_variant(db, *variant)
            _move_score(db, score_id, old, variants[variant], taken)


def _add_variant(db: sqlite3.Connection, cell_id: int, old_revision: int, value_flags: str) -> dict[str, int]:
    """Register the keys of a variant's metrics, and return their ids."""
    flags, ids = _parsed(value_flags.split("|")), {}
    for name in _listed_metrics(flags.get("metrics", "all")):
        metric = METRICS[name]
        options = "|".join(sorted(f"{flag}={flags[flag]}" for flag in metric.options if flag in flags))
        key = (name, options, old_revision)
        db.execute(
            """INSERT OR IGNORE INTO metric (name, options, revision, metric_revision, heading, computed_on, better,
                                             digits) VALUES (?, ?, ?, 1, ?, ?, ?, ?)""",
            (*key, metric.heading, metric.computed_on, metric.better, metric.digits),
        )
        (ids[name],) = db.execute("SELECT id FROM metric WHERE (name, options, revision) = (?, ?, ?)", key).fetchone()
        db.execute(
            "INSERT INTO variant_metric VALUES (?, ?, ?, ?, ?)", (cell_id, old_revision, value_flags, name, ids[name])
        )
    return ids


def _move_score(
    db: sqlite3.Connection, score_id: int, old: OldScore, metric_ids: dict[str, int], taken: dict[int, set[int]]
) -> None:
    """Move one old score's values. `taken` has the views of each metric that an earlier one has settled."""
    groups: dict[tuple[int, bool, tuple[int, ...]], list[str]] = defaultdict(list)
    for table, view_id, names in (("view_score", "view_id", VIEW_METRICS), ("geometry_score", "0", GEOMETRY_METRICS)):
        lists = ", ".join(f"group_concat(CASE WHEN {name} IS NOT NULL THEN {view_id} END)" for name in names)
        query = f"SELECT attempt_id, {lists} FROM {table} WHERE score_id = ? GROUP BY attempt_id"
        for attempt_id, *found in db.execute(query, (old.id,)).fetchall():
            parsed = {text: set(json.loads(f"[{text or ''}]")) for text in set(found)}
            for name, text in zip(names, found, strict=True):
                if views := parsed[text]:
                    standing = set() if old.retired else views - taken[metric_ids[name]]
                    for retired, some in ((False, standing), (True, views - standing)):
                        if some:
                            groups[attempt_id, retired, tuple(sorted(some))].append(name)
                    if old.is_default or not old.retired:
                        taken[metric_ids[name]] |= views
    for (attempt_id, retired, view_ids), names in groups.items():
        names.sort(key=metric_ids.__getitem__)
        result_id = db.execute(
            """INSERT INTO result (score_id, attempt_id, retired, metric_ids, view_ids, remarks, f_curve)
               VALUES (?, ?, ?, ?, ?, ?, (SELECT f_curve FROM geometry_score WHERE score_id = ? AND ?))""",
            (
                score_id, attempt_id, retired, json.dumps([metric_ids[name] for name in names]), json.dumps(view_ids),
                old.flags, old.id, view_ids == (0,),
            ),
        ).lastrowid  # fmt: skip
        for name in names:
            values = (result_id, metric_ids[name], old.id)
            if name in VIEW_METRICS:
                query = f"""INSERT INTO result_value SELECT ?, ?, view_id, {name} FROM view_score
                            WHERE score_id = ? AND +view_id IN (SELECT value FROM json_each(?))"""
                db.execute(query, (*values, json.dumps(view_ids)))
            else:
                db.execute(
                    f"INSERT INTO result_value SELECT ?, ?, 0, {name} FROM geometry_score WHERE score_id = ?", values
                )


def _sign_attempts() -> None:
    op.add_column("attempt", sa.Column("signature", sa.String()))
    op.execute("UPDATE attempt SET signature = (SELECT signature FROM protocol WHERE id = protocol_id)")


def _respell_metric_lists(db: sqlite3.Connection) -> None:
    """Keep the meaning of `metrics=-clip` on a `nerf` dataset. It took from all metrics, and now takes from three."""
    for table, preset in (("dataset", "protocol"), ("protocol", "name")):
        for row_id, stored in db.execute(f"SELECT id, settings FROM {table} WHERE {preset} = 'nerf'").fetchall():
            settings = _parsed(json.loads(stored))
            if settings.get("metrics", "").startswith("-"):
                kept, edits = _listed_metrics(settings["metrics"]), ["all", *settings["metrics"].split(",")]
                settings["metrics"] = ",".join(kept if len(kept) <= len(edits) else edits)
                respelt = json.dumps([f"{flag}={value}" for flag, value in settings.items()])
                db.execute(f"UPDATE {table} SET settings = ? WHERE id = ?", (respelt, row_id))


def _set_trimmed_placements_aside(db: sqlite3.Connection) -> None:
    """Keep as history each `align` that took its scale from a trimmed box, which the protocol does not describe."""
    db.execute(
        """UPDATE placement SET name = 'align-trimmed', inputs = 'trimmed ' || inputs
           WHERE name = 'align' AND json_extract(fit, '$.extent') != 1.0"""
    )
