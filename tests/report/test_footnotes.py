"""Every remark that bears on a number reaches every format."""

import json
from dataclasses import replace

import pytest

from forgebench.metrics.remarks import REMARKS
from forgebench.registry.ingest.runs import add_meshes
from tests.support.registry_kit import drain, fake_outcome, make_meshes, registry_fixture  # noqa: F401

FORMATS = ([], ["--md"], ["--latex"], ["--csv"], ["--json"])


def remark_on_mug(registry, flags):
    drain(registry, score=lambda job: replace(fake_outcome(job), flags=flags if job.object_name == "mug" else {}))


@pytest.mark.parametrize("style", FORMATS)
def test_every_remark_is_a_footnote(forge, registry, style):
    remark_on_mug(registry, dict.fromkeys(REMARKS, "") | {"from_a_newer_version": "its own words"})
    printed = " ".join(forge("table", "fb", "4v", *style).out.replace("\\", "").split())
    for code in REMARKS.keys() - {"other_frame"}:
        assert f"Flagged {code} (" in printed
    assert "(its own words): a, 1 of 3 objects." in printed and "in another frame" in printed


def test_a_remark_on_colour_is_left_out_of_a_table_of_geometry(forge, registry):
    remark_on_mug(registry, {"no_colour": "", "poor_fit": ""})
    notes = " ".join(json.loads(forge("table", "fb", "4v", "--json", "--metrics", "cd_l1,coverage").out)["notes"])
    assert "poor_fit" in notes and "no_colour" not in notes


def test_a_comparison_has_the_footnotes_too(forge, registry, tmp_path):
    add_meshes(registry, "fb", "4v", "b", make_meshes(tmp_path / "b"))
    remark_on_mug(registry, {"mirrored": ""})
    assert "far better): a, 1 of 3 objects; b, 1 of 3 objects." in forge("compare", "fb", "4v", "a", "b").out
