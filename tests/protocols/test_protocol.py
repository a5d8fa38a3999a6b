import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.errors import InputError
from forgebench.metrics.catalogue import STANDARD
from forgebench.protocols.conventions import CONVENTIONS
from forgebench.protocols.loading import SHIPPED
from forgebench.protocols.options import CHOICES
from forgebench.protocols.protocol import Protocol

SETTINGS = st.lists(
    st.one_of(
        st.sampled_from([f"{flag}={choice}" for flag, choices in CHOICES.items() for choice in choices]),
        st.sampled_from([f"convention={name}" for name in CONVENTIONS]),
        st.sampled_from(["antialias=off", "clamp=false", "psnr_cap=60", "psnr_cap=none", "min_vis=0.35", "min_px=9"]),
        st.sets(st.sampled_from(STANDARD), min_size=1).map(lambda chosen: "metrics=" + ",".join(sorted(chosen))),
    )
)


@given(st.sampled_from(SHIPPED), SETTINGS)
def test_a_signature_asks_for_the_same_protocol_again(name, overrides):
    protocol = Protocol.named(name, overrides)
    signed_name, _, *signed_settings = protocol.signature.split(" ")
    assert Protocol.named(signed_name, signed_settings) == protocol == Protocol.named(name, protocol.overrides)


def test_only_flags_that_change_a_value_change_the_key():
    base = Protocol.named("fb150")
    assert (
        base.with_overrides(["min_vis=0.5", "nv_set=all", "antialias=on", "align_tiebreak=colour"]).value_flags
        == base.value_flags
    )
    changed = ["antialias=off", "ref=gtrender", "metrics=-clip", "engine=reference", "convention=brush"]
    assert len({base.value_flags, *(base.with_overrides([setting]).value_flags for setting in changed)}) == 6


def test_a_flag_refines_a_convention_in_either_order():
    overrides = ["clamp=on", "convention=brush"]
    assert Protocol.named("nerf", overrides) == Protocol.named("nerf", overrides[::-1])
    assert Protocol.named("nerf", overrides).clamp


@pytest.mark.parametrize(
    "setting", ["min_vis", "minvis=1", "min_vis=20", "min_vis=nan", "min_px=x", "ref=gt", "metrics=", "metrics=fid"]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        Protocol.named("fb150", [setting])


def test_one_setting_outside_a_list_is_named_whole():
    with pytest.raises(InputError, match=r"\['antialias=off'\]"):
        Protocol.named("fb150", "antialias=off")


def test_a_metric_is_subtracted_from_the_datasets_own():
    dataset = Protocol.named("fb150", ["metrics=psnr,ssim,cd_l1"])
    assert dataset.with_overrides(["metrics=-ssim"]).metrics == ("psnr", "cd_l1")
    assert dataset.with_overrides(["metrics=+clip"]).metrics == ("ssim", "psnr", "clip", "cd_l1")
    assert Protocol.named("nerf", ["metrics=-lpips"]).metrics == ("ssim", "psnr")


def test_repeated_lists_of_metrics_add_up():
    assert Protocol.named("fb150", ["metrics=psnr", "metrics=cd_l1"]).metrics == ("psnr", "cd_l1")
    assert not {"clip", "lpips"} & set(Protocol.named("fb150", ["metrics=-clip", "metrics=-lpips"]).metrics)


def test_an_option_changes_only_the_metrics_that_read_it():
    base, vgg = Protocol.named("fb150"), Protocol.named("fb150", ["lpips_net=vgg", "metrics=-clip", "min_vis=0.5"])
    assert [name for name in base.metrics if base.value_options(name) != vgg.value_options(name)] == ["lpips"]
