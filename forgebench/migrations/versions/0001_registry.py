"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# For people with sqlite3 or Datasette; docs/reference/registry.md describes them.
VIEWS = {
    "cells": """
        SELECT cell.id AS cell_id, dataset.name AS dataset, setting, method.name AS method,
               coalesce(label, method.name) AS label, run.id AS run_id, folders, placement, placed_by, note
        FROM cell JOIN dataset ON dataset.id = dataset_id JOIN method ON method.id = method_id
        LEFT JOIN run ON run.id = (SELECT max(id) FROM run WHERE cell_id = cell.id)
        WHERE removed IS NULL""",
    "predictions": """
        SELECT cell_id, dataset, setting, method, object_id, object.name AS object, exclusion,
               coalesce(raw.kind, 'images') AS kind, raw.path, raw.sha256, gt.sha256 AS gt_sha256, placement, run_id
        FROM cells JOIN artifact USING (run_id) JOIN object ON object.id = object_id
        LEFT JOIN file AS raw ON raw.id = file_id LEFT JOIN file AS gt ON gt.id = gt_id""",
    "scores": """
        SELECT score.id AS score_id, dataset, setting, method, object, exclusion, revision, value_flags,
               prediction_sha256, score.gt_sha256, transform, flags
        FROM predictions JOIN score USING (cell_id, object_id)
        WHERE NOT retired AND score.gt_sha256 = coalesce(predictions.gt_sha256, '')
          AND CASE kind WHEN 'images' THEN score.id = (
              SELECT max(id) FROM score AS other WHERE other.run_id = predictions.run_id
              AND other.cell_id = score.cell_id AND other.value_flags = score.value_flags
              AND other.object_id = score.object_id)
              ELSE prediction_sha256 = predictions.sha256 END
          AND (transform = '') = (placement = 'none')
          AND (transform = '' OR transform IN (
              SELECT transform FROM placement AS placed WHERE placed.cell_id = score.cell_id
              AND placed.object_id = score.object_id AND parent_sha256 = prediction_sha256
              AND placed.name = predictions.placement ORDER BY id DESC LIMIT 1))""",
    "view_results": """
        SELECT dataset, setting, method, object, exclusion, revision, value_flags, tag, kind, visibility, mask_px,
               lpips, ssim, psnr, clip, coverage
        FROM scores JOIN view_score USING (score_id) JOIN object_view ON object_view.id = view_id WHERE is_current""",
    "geometry_results": """
        SELECT dataset, setting, method, object, exclusion, revision, value_flags,
               cd_l1, f01, f02, f05, normal_consistency, vol_iou, cd_l1_rel, f01_rel
        FROM scores JOIN geometry_score USING (score_id)""",
    "attempts": """
        SELECT dataset, setting, method, object.name AS object, signature, step, outcome, cause, host, pid,
               datetime(started, 'unixepoch') AS started, datetime(finished, 'unixepoch') AS finished,
               record AS provenance
        FROM attempt JOIN cells USING (cell_id) JOIN object ON object.id = object_id
        LEFT JOIN protocol ON protocol.id = protocol_id LEFT JOIN provenance ON provenance.id = provenance_id""",
}


def upgrade() -> None:
    op.create_table(
        "dataset",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("protocol", sa.String(), nullable=False),
        sa.Column("settings", sa.String(), nullable=False),
        sa.Column("sources", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "imported",
        sa.Column("dataset", sa.String(), nullable=False),
        sa.Column("setting", sa.String(), nullable=False),
        sa.Column("method", sa.String(), nullable=False),
        sa.Column("evaluator", sa.String(), nullable=False),
        sa.Column("results", sa.String(), nullable=False),
        sa.Column("sources", sa.String(), nullable=False),
        sa.Column("conflicts", sa.String(), nullable=False),
        sa.Column("created", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("dataset", "setting", "method", "evaluator"),
    )
    op.create_table(
        "method",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("label", sa.String(), nullable=True),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("config", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "protocol",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("settings", sa.String(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("signature", sa.String(), nullable=False),
        sa.Column("standing", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", "settings", "revision"),
    )
    op.create_table(
        "provenance",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("record", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("record"),
    )
    op.create_table(
        "worker",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("pid_space", sa.String(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started", sa.Float(), nullable=False),
        sa.Column("lease_ends", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "cell",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("dataset_id", sa.Integer(), nullable=False),
        sa.Column("setting", sa.String(), nullable=False),
        sa.Column("method_id", sa.Integer(), nullable=False),
        sa.Column("config", sa.String(), nullable=False),
        sa.Column("removed", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["dataset_id"], ["dataset.id"]),
        sa.ForeignKeyConstraint(["method_id"], ["method.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("dataset_id", "setting", "method_id"),
    )
    op.create_table(
        "file",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("dataset_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=True),
        sa.Column("stamp", sa.String(), nullable=False),
        sa.Column("side_files", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["dataset_id"], ["dataset.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("dataset_id", "path"),
    )
    op.create_table(
        "object",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("dataset_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("gt_id", sa.Integer(), nullable=True),
        sa.Column("exclusion", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["dataset_id"], ["dataset.id"]),
        sa.ForeignKeyConstraint(["gt_id"], ["file.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("dataset_id", "name"),
    )
    op.create_table(
        "run",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("folders", sa.String(), nullable=False),
        sa.Column("placement", sa.String(), nullable=False),
        sa.Column("placed_by", sa.String(), nullable=True),
        sa.Column("note", sa.String(), nullable=True),
        sa.Column("alpha", sa.String(), nullable=True),
        sa.Column("split", sa.String(), nullable=True),
        sa.Column("driver", sa.String(), nullable=True),
        sa.Column("created", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_run_cell_id"), "run", ["cell_id"], unique=False)
    op.create_table(
        "artifact",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("file_id", sa.Integer(), nullable=True),
        sa.Column("cams_id", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["cams_id"], ["file.id"]),
        sa.ForeignKeyConstraint(["file_id"], ["file.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("run_id", "object_id"),
    )
    op.create_table(
        "attempt",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("token", sa.String(), nullable=False),
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("protocol_id", sa.Integer(), nullable=True),
        sa.Column("provenance_id", sa.Integer(), nullable=True),
        sa.Column("step", sa.String(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("cause", sa.String(), nullable=True),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started", sa.Float(), nullable=False),
        sa.Column("finished", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.ForeignKeyConstraint(["protocol_id"], ["protocol.id"]),
        sa.ForeignKeyConstraint(["provenance_id"], ["provenance.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_attempt_object", "attempt", ["cell_id", "object_id"], unique=False)
    op.create_index(op.f("ix_attempt_token"), "attempt", ["token"], unique=False)
    op.create_table(
        "job",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("protocol_id", sa.Integer(), nullable=True),
        sa.Column("step", sa.String(), nullable=False),
        sa.Column("inputs", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("cause", sa.String(), nullable=True),
        sa.Column("suspect", sa.Boolean(), nullable=False),
        sa.Column("solo_deaths", sa.Integer(), nullable=False),
        sa.Column("token", sa.String(), nullable=True),
        sa.Column("worker_id", sa.Integer(), nullable=True),
        sa.Column("claimed", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.ForeignKeyConstraint(["protocol_id"], ["protocol.id"]),
        sa.ForeignKeyConstraint(["worker_id"], ["worker.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("cell_id", "protocol_id", "object_id"),
    )
    op.create_index("ix_job_held", "job", ["worker_id"], unique=False, sqlite_where=sa.text("worker_id IS NOT NULL"))
    op.create_index("ix_job_queue", "job", ["state", "protocol_id", "suspect", "object_id"], unique=False)
    op.create_table(
        "merge_conflict",
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.PrimaryKeyConstraint("cell_id", "object_id", "detail"),
    )
    op.create_table(
        "object_view",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("visibility", sa.Float(), nullable=True),
        sa.Column("mask_px", sa.Integer(), nullable=True),
        sa.Column("has_alpha", sa.Boolean(), nullable=True),
        sa.Column("problem", sa.String(), nullable=True),
        sa.Column("photo_id", sa.Integer(), nullable=True),
        sa.Column("camera_id", sa.Integer(), nullable=True),
        sa.Column("photo_sha256", sa.String(), nullable=True),
        sa.Column("camera_sha256", sa.String(), nullable=True),
        sa.Column("camera", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["camera_id"], ["file.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.ForeignKeyConstraint(["photo_id"], ["file.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("object_id", "digest"),
    )
    op.create_index(
        "ix_view_current",
        "object_view",
        ["object_id", "kind", "position"],
        unique=False,
        sqlite_where=sa.text("is_current"),
    )
    op.create_table(
        "score",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("value_flags", sa.String(), nullable=False),
        sa.Column("prediction_sha256", sa.String(), nullable=False),
        sa.Column("gt_sha256", sa.String(), nullable=False),
        sa.Column("transform", sa.String(), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.Column("flags", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_score_object", "score", ["cell_id", "value_flags", "object_id"], unique=False)
    op.create_table(
        "artifact_image",
        sa.Column("artifact_id", sa.Integer(), nullable=False),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("file_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["artifact_id"], ["artifact.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["file_id"], ["file.id"]),
        sa.PrimaryKeyConstraint("artifact_id", "tag"),
    )
    op.create_table(
        "geometry_score",
        sa.Column("score_id", sa.Integer(), nullable=False),
        sa.Column("attempt_id", sa.Integer(), nullable=False),
        sa.Column("cd_l1", sa.Float(), nullable=True),
        sa.Column("f01", sa.Float(), nullable=True),
        sa.Column("f02", sa.Float(), nullable=True),
        sa.Column("f05", sa.Float(), nullable=True),
        sa.Column("normal_consistency", sa.Float(), nullable=True),
        sa.Column("vol_iou", sa.Float(), nullable=True),
        sa.Column("cd_l1_rel", sa.Float(), nullable=True),
        sa.Column("f01_rel", sa.Float(), nullable=True),
        sa.Column("f_curve", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempt.id"]),
        sa.ForeignKeyConstraint(["score_id"], ["score.id"]),
        sa.PrimaryKeyConstraint("score_id"),
    )
    op.create_table(
        "origin",
        sa.Column("attempt_id", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("record", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempt.id"]),
        sa.PrimaryKeyConstraint("attempt_id"),
    )
    op.create_table(
        "placement",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("cell_id", sa.Integer(), nullable=False),
        sa.Column("object_id", sa.Integer(), nullable=False),
        sa.Column("inputs", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("parent_sha256", sa.String(), nullable=False),
        sa.Column("transform", sa.String(), nullable=False),
        sa.Column("fit", sa.String(), nullable=False),
        sa.Column("flags", sa.String(), nullable=True),
        sa.Column("attempt_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempt.id"]),
        sa.ForeignKeyConstraint(["cell_id"], ["cell.id"]),
        sa.ForeignKeyConstraint(["object_id"], ["object.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("cell_id", "object_id", "inputs"),
    )
    op.create_table(
        "view_score",
        sa.Column("score_id", sa.Integer(), nullable=False),
        sa.Column("view_id", sa.Integer(), nullable=False),
        sa.Column("attempt_id", sa.Integer(), nullable=False),
        sa.Column("lpips", sa.Float(), nullable=True),
        sa.Column("ssim", sa.Float(), nullable=True),
        sa.Column("psnr", sa.Float(), nullable=True),
        sa.Column("clip", sa.Float(), nullable=True),
        sa.Column("coverage", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempt.id"]),
        sa.ForeignKeyConstraint(["score_id"], ["score.id"]),
        sa.ForeignKeyConstraint(["view_id"], ["object_view.id"]),
        sa.PrimaryKeyConstraint("score_id", "view_id"),
        sqlite_with_rowid=False,
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
