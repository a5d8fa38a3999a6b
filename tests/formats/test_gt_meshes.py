import pytest

from forgebench.errors import InputError
from forgebench.formats.dataset.layout import find_gt_dataset


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def names(found):
    return [each.name for each in found.objects]


def test_a_pattern_names_the_objects_and_the_folders_that_lack_a_mesh(tmp_path):
    files = ["a/m/a.obj", "b [2]/m/b [2].OBJ", "cafe\u0301/m/cafe\u0301.obj", "c/m/other.obj", ".d/m/.d.obj", "notes"]
    root = touch(tmp_path / "set[1]", *files)
    found = find_gt_dataset(f"{root}/{{obj}}/m/{{obj}}.obj")
    assert (names(found), found.passed_over) == (["a", "b [2]", "café"], ("c",))
    assert all(each.gt.exists() for each in found.objects)


def test_a_folder_holds_a_mesh_of_any_format_for_each_object(tmp_path):
    found = find_gt_dataset(str(touch(tmp_path, "a.glb", "b.obj", "b.mtl", "._a.glb", "c.fbx")))
    assert (names(found), found.passed_over) == (["a", "b"], ("c",))
    with pytest.raises(InputError, match="both the GT of a"):
        find_gt_dataset(str(touch(tmp_path, "a.ply")))


def test_a_listed_object_is_expected_though_its_mesh_is_absent(tmp_path):
    (touch(tmp_path, "a.glb", "b.glb") / "list.txt").write_text("b\nz\n")
    assert names(find_gt_dataset(str(tmp_path), tmp_path / "list.txt")) == ["b", "z"]


def test_a_folder_of_folders_gets_the_pattern_to_use(tmp_path):
    with pytest.raises(InputError, match=r"\{obj\}/meshes/model\.obj"):
        find_gt_dataset(str(touch(tmp_path, "a/meshes/model.obj")))
