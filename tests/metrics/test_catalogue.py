from forgebench.metrics.catalogue import shipped_metrics
from forgebench.protocols.options import OPTIONS, PLACEMENT_FLAGS, SELECTION_FLAGS


def test_every_option_that_changes_a_value_is_named_by_a_metric():
    named = {option for metric in shipped_metrics().values() for option in metric.options}
    assert named == set(OPTIONS) - {*SELECTION_FLAGS, *PLACEMENT_FLAGS}
