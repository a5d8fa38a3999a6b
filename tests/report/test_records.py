"""The Python records across cells, and the examples of docs/reference/python.md that use them."""

import re
from pathlib import Path

import numpy as np
import pytest
import trimesh

import forgebench
from tests.support.report_kit import make_study, score_study
from tests.support.tiny_study import add_shapes, add_tiny_dataset, ball, score_all


def example(heading):
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]


def test_records_span_cells_and_carry_tags_and_paths(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    for step in (5, 100):
        forge("add", "meshes", "d", "4v", "ours", "good", "--tag", f"step={step},lr=1e-3,loss=l1", "--place", "none")
    score_study(tmp_path)
    with forgebench.open_registry() as results:
        cells = {cell["method"]: cell for cell in results.cells()}
        objects, views = results.objects("d", method="ours"), results.views("d", "4v", "good")
        with pytest.raises(forgebench.IncompleteCell, match="half"):
            results.objects()
        assert len(results.objects(partial=True)) == 12
        rows = results.table("d", "4v", methods=["ours", "good"], over="step")
        assert [row["method"] for row in rows] == ["ours:loss=l1,lr=1e-3", "good"]
    assert cells["good"]["cd_l1"] == pytest.approx(0.13)
    assert (cells["half"]["status"], cells["half"]["cd_l1"]) == ("pending", None)
    tags = {(each["base_method"], each["tag_step"], each["tag_lr"], each["tag_loss"]) for each in objects}
    assert len(objects) == 6 and tags == {("ours", 5, 0.001, "l1"), ("ours", 100, 0.001, "l1")}
    assert objects[0]["prediction_path"] == str(tmp_path / "good/cup_1.glb")
    assert objects[0]["gt_path"] == str(tmp_path / "data/exp/gt/cup_1/canon.glb")
    assert objects[0]["transform"] == np.eye(4).tolist()
    assert all(Path(view["photo_path"]).name == f"{view['object']}_{view['view']}.png" for view in views)


def test_the_pandas_example_runs_and_a_transform_places_its_file(forge, tmp_path):
    box = trimesh.creation.box((4, 2, 1)).apply_translation([5, 0, 0])
    add_tiny_dataset(forge, tmp_path, {"a": box}, "gso")
    add_shapes(forge, tmp_path, "ours", {"a.glb": trimesh.creation.box((1, 4, 2))}, "--place", "fit", dataset="gso")
    add_shapes(forge, tmp_path, "base", {"a.glb": box.copy().apply_translation([0, 1, 0])}, dataset="gso")
    score_all(tmp_path)
    exec(example("With pandas"), scope := {})
    assert scope["by_object"].loc["a"].idxmin() == "ours"
    record = scope["objects"].set_index("method").loc["ours"]
    placed = trimesh.load(record["prediction_path"], force="mesh").apply_transform(record["transform"])
    assert placed.bounds == pytest.approx(box.bounds, abs=0.05)


def test_the_training_loop_example_logs_floats(tmp_path):
    exec(example("In a training loop"), scope := {})
    logged = {}
    scope["validate"](lambda name: ball(3), {"a": ball()}, lambda values, step: logged.update({step: values}), 7)
    assert logged[7].keys() == {"val/psnr", "val/cd_l1", "val/f01"}
    assert logged[7]["val/f01"] > 0.9
