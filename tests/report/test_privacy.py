import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.report.output.text import command
from forgebench.report.site.privacy import Redactor

REDACT = Redactor(
    ["gpu07.lab.example", "zeus", "good", "forge"],
    ["/home/Jane Doe/my runs/z 50%.glb"],
    ["good", "org/model.v2", "A /B"],
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jane/out/mug.glb: not a mesh", "PATH/mug.glb: not a mesh"),
        ("No such file: '/home/jane.doe'", "No such file: 'PATH'"),
        ("/home/Jane Doe/my runs is gone", "PATH is gone"),
        ("expected /home/Jane Doe/my runs/z 50%.glb; is it?", "expected PATH/z 50%.glb; is it?"),
        ("/Users/John Smith/x.py, line 3", "PATH, line 3"),
        ("(log=/var/jane/1.log), ~jane/a and “/b/c”", "(log=PATH), PATH and “PATH”"),
        (r"C:\Users\jane\a.obj or jane@box:/srv/a or s3://jane/a", "PATH/a.obj or PATH or PATH"),
        ("weights runs/jane/best.pt", "weights PATH"),
        ("died on gpu07.lab.example, GPU07 and zeus.cs.example.", "died on HOST, HOST and HOST."),
        ("good was scored on good by forge claim", "good was scored on HOST by forge claim"),
    ],
)
def test_paths_and_hosts_are_replaced(text, expected):
    assert REDACT(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "pending 288/300; n/a; win/tie/loss; placement / source; ours w/o CFG",
        "<b>bold</b>",
        "org/model.v2 and A /B",
        "../../forge-report/d-4v/index.html ../pictures/a.webp",
        "F@0.1/F@0.2 zeuses",
    ],
)
def test_other_text_stays(text):
    assert REDACT(text) == text


@given(st.lists(st.text("QZ '\"(),;:.é{}", min_size=1, max_size=6).map("Q{}Z".format), min_size=1, max_size=4))
def test_nothing_is_left_of_a_known_folder_in_a_sentence_or_a_command(parts):
    folder = "/" + "/".join(parts)
    redact = Redactor(paths=[f"{folder}/mug.glb"])
    for text in (f"{folder} is gone", f"{folder}/mug.glb: bad", command("add", folder, "--top-up")):
        assert not set("QZé") & set(redact(text))
