import json
import math

import pytest

from forgebench.errors import InputError
from forgebench.protocols.protocol import Protocol
from forgebench.report.imports.headings import Headings
from forgebench.report.imports.results import read_results


@pytest.fixture
def read(tmp_path):
    def run(*contents, mapping=()):
        paths = []
        for index, content in enumerate(contents):
            is_text = isinstance(content, str)
            paths.append(tmp_path / f"shard{index}.{'csv' if is_text else 'json'}")
            paths[-1].write_bytes((content if is_text else json.dumps(content)).encode())
        return read_results(paths, Headings(Protocol(), mapping), ["001", "a", "b", "c", "same", "no_nv"])

    return run


def means(results):
    return {name: row.means for name, row in results.rows.items()}


@pytest.mark.parametrize(
    ("heading", "key"),
    [
        ("IV LPIPS", "iv_lpips"), ("lpips_nv", "nv_lpips"), ("nv.psnr", "nv_psnr"), ("novel_ssim_mean", "nv_ssim"),
        ("input/clip", "iv_clip"), ("CD-L1", "cd_l1"), ("geometry.cd_l1_rel", "cd_l1_rel"), ("F@0.01", "f01"),
        ("f_score_0.05", "f05"), ("NC", "normal_consistency"), ("vol_iou", "vol_iou"), ("f01_rel", "f01_rel"),
    ],
)  # fmt: skip
def test_obvious_spellings(read, heading, key):
    assert means(read(f"obj,{heading},seconds\n001,0.25,9\n")) == {"001": {key: 0.25}}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffObject , NV PSNR , f01\r\n\r\n a , 21.5 , 0.25 \r\n,,\r\n",
        "Results, run 3\n\nobject;nv_psnr;f01\na;21,5;0,25\n",
        "\tobject\tnv_psnr\tf01\n0\ta\t2.15e1\t25%",
        "obj,nv_psnr,f01\na,21.5,0.25\nTotal,21500,250\n",
        "object,nv_psnr,f01,\nobject,nv_psnr,f01,\na,21.5,0.25\n",
    ],
)
def test_files_as_people_save_them(read, text):
    assert means(read(text)) == {"a": {"nv_psnr": 21.5, "f01": 0.25}}


def test_the_last_complete_row_wins_and_conflicts_are_listed(read):
    header = "obj,status,iv_psnr,nv_psnr,f01\n"
    results = read(
        header + "a,ok,1,2,0.1\nb,ok,3,4,0.2\nc,ok,5,6,0.3\nsame,ok,1,1,1\nno_nv,ok,7,,0.4\n",
        header + "a,ok,inf,9,0.5\nb,ok,nan,9,0.9\nb,failed,0,0,0\nb,ok,9,,0.9\nsame,ok,1,1,1\nc,ok,9,9",
    )
    assert means(results) == {
        "a": {"iv_psnr": math.inf, "nv_psnr": 9, "f01": 0.5},
        "b": {"iv_psnr": 3, "nv_psnr": 4, "f01": 0.2},
        "c": {"iv_psnr": 5, "nv_psnr": 6, "f01": 0.3},
        "same": {"iv_psnr": 1, "nv_psnr": 1, "f01": 1},
        "no_nv": {"iv_psnr": 7, "f01": 0.4},
    }
    (conflict,) = results.conflicts
    assert conflict.startswith("a: ")
    assert "shard1.csv, line 2 replaces" in conflict
    assert [text[0] for text in results.incomplete] == list("bbbc")


@pytest.mark.parametrize(
    "data",
    [
        {"a": {"nv": {"top": {"psnr": 20}, "top2": {"psnr": 23}}, "geometry": {"f01": 0.25}}},
        {"a": {"nv": {"psnr": 21.5, "std": {"psnr": 1.5}}, "f01": 0.25}},
        {"a": {"nv": {"top": {"psnr": 20}, "top2": {"psnr": 23}, "StdDev": {"psnr": 1.5}}, "f01": 0.25}},
        {"a": {"nv": {"top": {"psnr": 20}, "average": {"psnr": 21.5}}, "f01": 0.25}},
        {"a": {"nv": {"mean": {"psnr": 21.5}}, "f01": "0.25"}},
        {"results": [{"obj": "a", "nv_psnr": 21.5, "F@0.01": 0.25}], "means": {}},
        [{"name": "a", "nv": [{"tag": "top", "psnr": 20}, {"tag": "top2", "psnr": 23}], "f01": 0.25}],
    ],
)
def test_json_shapes(read, data):
    assert means(read(data)) == {"a": {"nv_psnr": 21.5, "f01": 0.25}}


@pytest.mark.parametrize("heading", ["F@0.1", "fscore_0.2", "f_0_5"])
def test_an_f_score_at_ten_times_our_threshold_is_not_read(read, heading):
    results = read(f"obj,{heading},cd\na,0.99,0.25\n")
    assert (means(results), results.ignored) == ({"a": {"cd_l1": 0.25}}, [heading])


def test_variants_of_geometry_are_not_averaged_as_views(read):
    data = {"a": {"geometry": {"raw": {"cd_l1": 0.5}, "aligned": {"cd_l1": 0.25}}}}
    with pytest.raises(InputError, match=r"no metric found among geometry\.raw\.cd_l1"):
        read(data)
    assert means(read(data, mapping=["geometry.aligned.cd_l1=cd_l1"])) == {"a": {"cd_l1": 0.25}}


@pytest.mark.parametrize("hole", [{"psnr": math.nan, "ssim": 1}, {"ssim": 1}, {"error": "out of memory"}])
def test_a_view_without_a_value_makes_its_object_incomplete(read, hole):
    whole, holed = ({"nv": {"top": {"psnr": 20, "ssim": 1}, "top2": view}} for view in ({"psnr": 22, "ssim": 0}, hole))
    assert means(read({"a": whole, "b": holed})) == {"a": {"nv_psnr": 21, "nv_ssim": 0.5}}


@pytest.mark.parametrize("status", ["missing", "Skipped", "timeout"])
def test_zeros_in_place_of_scores_are_not_read(read, status):
    assert means(read(f"obj,status,cd\na,ok,0.5\nb,{status},0\n")) == {"a": {"cd_l1": 0.5}}


@pytest.mark.parametrize(
    ("whole", "cuts"), [("25.6134", ["2", "25.", "25.6", "25.613"]), ("2.56134e+01", ["2.56134", "2.56134e+0"])]
)
def test_a_last_line_cut_within_a_number_is_not_read(read, whole, cuts):
    start = f"obj,nv_psnr\na,{whole}\nb,"
    for cut in cuts:
        results = read(start + cut)
        assert list(results.rows) == ["a"]
        assert "end the file with a line break" in results.incomplete[0]
    assert means(read(start + whole))["b"] == {"nv_psnr": 25.6134}
    assert means(read(start + "2\n"))["b"] == {"nv_psnr": 2}


def test_a_mapping_names_the_rest(read):
    text = "mesh,lpips,cd,cd_l1\na,0.1,0.5,0.2\n"
    results = read(text, mapping=["mesh=object", "LPIPS=nv_lpips", "cd="])
    assert means(results) == {"a": {"nv_lpips": 0.1, "cd_l1": 0.2}}
    assert results.ignored == ["cd"]


@pytest.mark.parametrize(
    ("content", "mapping", "message"),
    [
        ("obj,lpips\na,0.1\n", [], "no metric found"),
        ("mesh,f01\na,0.1\n", [], "THEIRS=object"),
        ("obj,cd,cd_l1\na,0.1,0.2\n", [], "both read as cd_l1"),
        ("obj,f01\na,85.0\n", [], "line 2.*out of range"),
        ("obj,cd\na,-1\n", [], "line 2.*out of range.*leave it empty"),
        ("obj,f01\na,good\n", [], "line 2.*not a number"),
        ("obj,view,nv_psnr\na,top,20\na,top2,21\n", [], "a row for each object"),
        ("obj,method,f01\na,x,0.1\na,y,0.2\n", [], "one method"),
        ("obj,f01\na,0.1\n", ["typo=f02"], "no column typo"),
        ("obj,f01\na,0.1\n", ["f01=score"], "expected THEIRS=OURS"),
        ("obj,f01\nother,0.1\n", [], "none of the dataset's objects.*'other'"),
        ([1, 2], [], "expected"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(read, content, mapping, message):
    with pytest.raises(InputError, match=message):
        read(content, mapping=mapping)


@pytest.mark.parametrize(
    ("heading", "key"),
    [
        ("F@0.10", "f@0.1"), ("F-score 0.1", "f@0.1"), ("F@0.01", "f01"), ("f01", "f01"), ("F@1", "f@1"),
        ("F1", None), ("F@1%", None), ("F@0.1%", None), ("F@0.15", None), ("F@1.5", None), ("F@15", "f@15"),
    ],
)  # fmt: skip
def test_a_heading_reads_only_as_its_own_threshold(heading, key):
    column = Headings(Protocol.named("fb150", ["metrics=+f@0.1,+f@1,+f@15"])).column(heading)
    assert (column and column.key) == key
