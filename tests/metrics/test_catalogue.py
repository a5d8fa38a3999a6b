import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.errors import InputError
from forgebench.metrics.catalogue import find_metric, shipped_metrics
from forgebench.protocols.options import OPTIONS, PLACEMENT_OPTIONS, SELECTION_OPTIONS


def test_every_option_that_changes_a_value_is_named_by_a_metric():
    named = {option for metric in shipped_metrics().values() for option in metric.options}
    assert named == set(OPTIONS) - {*SELECTION_OPTIONS, *PLACEMENT_OPTIONS}


@pytest.mark.parametrize(
    ("given", "name"),
    [("f@0.10", "f@0.1"), ("f@.1", "f@0.1"), ("f@1e-1", "f@0.1"), ("f@20.0", "f@20"), ("f@0.050", "f05")],
)
def test_a_parameter_has_one_spelling(given, name):
    assert find_metric(given).name == name


@given(st.floats(1e-9, 1e9))
def test_a_parameter_s_spelling_keeps_its_value(number):
    metric = find_metric(f"f@{number}")
    assert float(metric.heading.removeprefix("F@")) == number
    assert find_metric(metric.name) == metric


@pytest.mark.parametrize("name", ["f", "f@", "f@0", "f@-1", "f@nan", "f@inf", "f@1_0", "f@1e99", "f@1%", "psnr@1"])
def test_a_senseless_parameter_is_refused(name):
    with pytest.raises(InputError, match="no metric"):
        find_metric(name)


def test_reading_the_declarations_loads_no_heavy_library():
    script = (
        "import sys; from forgebench.metrics.catalogue import shipped_metrics; shipped_metrics();"
        "sys.exit(bool({'torch', 'numpy', 'forgebench.evaluator'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
