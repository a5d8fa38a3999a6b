"""Object lists, exclusion lists and the held-out index."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import exclusion_line, read_exclusions, read_heldout_index, read_object_list
from forgebench.formats.files import canonical


@pytest.fixture
def saved(tmp_path):
    def save(content, name="list.txt"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        "cup_1\ncafé\n",
        "\ufeff# picked on Monday\r\n\r\n  cup_1 \t\r\ncafe\u0301  # the small one\r\ncup_1",
        "cup_1\rcafé\r",
        "cup_1,\n\ufeffcafé,\n",
        '"cup_1"\n"café"\n',
        "Object\ncup_1\ncafé\n",
        "# one\n" * 9 + "object\ncup_1  # the large one\ncafé\n",
        '# picked on Monday\n["cup_1", "café"]',
        {"excluded": ["bowl"], "objects": ["cup_1", "café"]},
        "size;object\n3;cup_1\n;\n4;café\n",
        ["cup_1", "café"],
        {"cup_1": {"view_idx": [0]}, "café": {"view_idx": [1]}},
        {"seed": 0, "selections": [{"object": "cup_1", "view_idx": [3]}, {"object": "café", "view_idx": [1]}]},
    ],
)
def test_object_lists_as_people_save_them(saved, content):
    assert read_object_list(saved(content)) == ["cup_1", "café"]


@pytest.mark.parametrize(
    "content",
    [
        "cup_1 bad frame, 3 cm",
        "cup_1\tbad frame, 3 cm \r\n",
        "cup_1: bad frame, 3 cm",
        "cup_1  # bad frame, 3 cm",
        "cup_1 - bad frame, 3 cm",
        'cup_1,"bad frame, 3 cm"',
        'Exclusions\n\n,reason,object,by\n,"bad frame, 3 cm",cup_1,me\n',
        'object,reason\ncup_1,"bad frame,\n3 cm"\n',
        {"cup_1": "bad frame, 3 cm"},
        {"bad frame, 3 cm": ["cup_1"]},
        {"cup": False, "cup_1": "bad frame, 3 cm"},
        {"objects": ["cup", "cup_1"], "excluded": {"cup_1": "bad frame, 3 cm"}},
        [{"name": "cup_1", "reason": "bad frame, 3 cm"}],
    ],
)
def test_a_reason_follows_the_name(saved, content):
    assert read_exclusions(saved(content), known=["cup", "cup_1"]) == {"cup_1": "bad frame, 3 cm"}


@pytest.mark.parametrize(
    "content",
    [
        "object,excluded,reason\ncup,False,\ncup_1,True,bent\n",
        "Checked on Monday\n\nExcluded;Object;Reason\n0;cup;fine\n1;cup_1;bent\n",
        "object\treason\texclude\ncup\ncup_1\tbent\tx\n",
        "name,keep,reason\ncup,yes,\ncup_1,no,bent\n",
        "cup,False\ncup_1,bent\n",
        [{"object": "cup", "excluded": False}, {"object": "cup_1", "excluded": True, "reason": "bent"}],
        {"cup": {"excluded": 0}, "cup_1": {"excluded": 1, "reason": "bent"}},
    ],
)
def test_a_column_may_say_which_rows_are_excluded(saved, content):
    assert read_exclusions(saved(content), known=["cup", "cup_1"]) == {"cup_1": "bent"}
    assert read_object_list(saved(content), known=["cup", "cup_1"]) == ["cup", "cup_1"]


def test_an_unclear_answer_in_that_column_is_refused(saved):
    with pytest.raises(InputError, match="cup has 'maybe' under excluded; write true or false"):
        read_exclusions(saved("object,excluded\ncup,maybe\n"), known=["cup"])


def test_known_names_may_hold_spaces_and_separators(saved):
    path = saved("red cup 2 cracked\nred cup\na,b: odd\n[bold]x\n")
    assert read_exclusions(path, known=["red", "red cup", "red cup 2", "a,b"]) == {
        "red cup 2": "cracked",
        "red cup": "listed in list.txt",
        "a,b": "odd",
        "[bold]x": "listed in list.txt",
    }


@given(st.text(' a1_#,;:"=|[]{}é', min_size=1).map(str.strip).filter(bool) | st.sampled_from(["name", "sep=x"]))
def test_any_name_survives_an_exclusion_line(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("lists") / "bad.txt"
    path.write_text(f"# found\n{exclusion_line(name, 'camera at the origin')}\n", encoding="utf-8")
    assert read_exclusions(path, known=[name]) == {canonical(name): "camera at the origin"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# nothing\n", "lists no objects"),
        ("cup_1, cup_2\n", "one name a line"),
        ("cup_1,cup_2,not_on_disk\n", "one name a line"),
        ({"excluded": ["cup_1"], "kept": ["cup_2"]}, "no list under 'objects'"),
        ("gt/cup_1\n", "without a folder"),
        ("cup_1\n".encode("utf-16"), "save it as UTF-8"),
        ('["cup_1",]', "not valid JSON"),
        ([{"view_idx": 3}], "names no object"),
    ],
)
def test_a_bad_list_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=f"list.txt: .*{cause}"):
        read_object_list(saved(content), known=["cup_1", "cup_2"])


@pytest.mark.parametrize(
    "content",
    [
        {"cup": [{"tag": "cam0", "vis": 0.5}]},
        {"cup": {"cam0": 0.5}},
        '# from the cluster\n{"cup":\n  // occluded\n  {"cam0": 0.5}}',
        {"cup": {"views": [{"tag": "cam0", "visibility": "0.5"}]}},
        {"objects": {"cup": {"cam0": {"vis": 0.5}}}},
        [{"object": "cup", "tag": "cam0", "vis": 0.5}],
        '\ufeff{"cup":\r\n [{"tag": "cam0", "vis": 5e-1}]}\r\n',
    ],
)
def test_index_shapes(saved, content):
    assert read_heldout_index(saved(content)) == {"cup": {"cam0": 0.5}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"cup": [{"tag": "cam0", "vis": 50}]}, "from 0 to 1"),
        ({"cup": [{"tag": "cam0", "vis": float("nan")}]}, "vis nan"),
        ({"cup": [{"tag": "cam0", "vis": 0.1}, {"tag": "cam0", "vis": 0.9}]}, "listed twice"),
        ('{"cup": ["cam0"], "cup": ["cam1"]}', "two different entries"),
        ("cup,cam0,0.5\n", '"tag": "cam00"'),
        ({"cup": [3]}, '"tag": "cam00"'),
    ],
)
def test_a_bad_index_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=f"list.txt: .*{cause}"):
        read_heldout_index(saved(content))


def test_a_name_that_starts_like_a_comment_is_not_dropped(tmp_path):
    (path := tmp_path / "list.txt").write_text("# Thin ones\n#7 scissors\ttoo thin\n#cup\nmug\n")
    assert read_object_list(path, ["#7 scissors", "cup", "mug"]) == ["#7 scissors", "mug"]
    assert read_exclusions(path, ["#7 scissors"])["#7 scissors"] == "too thin"


def test_a_title_above_a_table_of_known_objects_is_no_object(tmp_path):
    (tmp_path / "list.csv").write_text("Test split\n,Values\nobject,category\nmug,kitchen\nshoe,clothes\n")
    assert read_object_list(tmp_path / "list.csv", ["mug", "shoe", "lamp"]) == ["mug", "shoe"]
