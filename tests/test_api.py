"""The public names: what importing them loads, and that the documented ones are there."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import forgebench
from forgebench import api


def modules_after(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_package_loads_nothing_else():
    loaded = modules_after("import forgebench")
    assert {name for name in loaded if name.startswith("forgebench.")} == {"forgebench.api", "forgebench.errors"}


def test_claiming_and_reading_load_no_torch():
    assert "torch" not in modules_after("from forgebench import claim, open_registry")


def test_the_package_and_the_api_module_offer_the_same_names():
    assert [getattr(forgebench, name).__name__ for name in forgebench.__all__] == api.__all__
    assert all(getattr(forgebench, name) is getattr(api, name) for name in api.__all__)
    for module in (forgebench, api):
        with pytest.raises(AttributeError, match="absent"):
            module.absent  # noqa: B018


def test_every_public_name_is_documented():
    page = (Path(__file__).parents[1] / "docs/reference/python.md").read_text()
    assert set(api.__all__) <= set(re.findall(r"\w+", page))


def test_claim_is_still_where_the_first_release_documented_it():
    from forgebench.workflows.claim import claim

    assert claim is forgebench.claim
