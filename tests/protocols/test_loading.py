import pickle

import pytest

from forgebench.errors import InputError
from forgebench.protocols.loading import SHIPPED
from forgebench.protocols.protocol import Protocol
from forgebench.protocols.rig import Rig


@pytest.fixture
def load(tmp_path):
    def load(text, name="mine.toml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Protocol.named(tmp_path / name)

    return load


@pytest.mark.parametrize(
    ("name", "signature", "options"),
    [
        ("fb150", "fb150 rev=1 convention=forge3d", ("heldout", 0.2, 400, "masked")),
        ("omni300", "omni300 rev=1 convention=forge3d", ("saved", 0, 0, "masked")),
        ("toys300", "toys300 rev=1 convention=forge3d", ("orbit", 0, 0, "premultiplied")),
        ("nerf", "nerf rev=1 convention=brush", ("heldout", 0, 0, "premultiplied_bytes")),
    ],
)
def test_the_first_releases_presets_stay_as_they_were(name, signature, options):
    protocol = Protocol.named(name)
    assert protocol.signature_of(["psnr"]) == signature
    assert (protocol.nv_set, protocol.min_vis, protocol.min_px, protocol.alpha) == options
    assert (protocol.frame, protocol.materials, protocol.preset.rig) == ("stored", "stored", Rig())


@pytest.mark.parametrize("base", SHIPPED)
def test_a_file_takes_all_but_the_published_figures_from_its_base(load, base):
    ours, theirs = load(f'base = "{base}"'), Protocol.named(base)
    assert ours.option_values == theirs.option_values | {"name": ours.name}
    own = {"name", "shipped", "published"}
    assert ours.preset.model_dump(exclude=own) == theirs.preset.model_dump(exclude=own)
    assert ours.preset.published.objects is None


def test_the_hash_follows_the_meaning_and_not_the_spelling(load):
    plain = load('base = "general"\nmetrics = ["psnr", "f01"]\ncolumns = []\n[rig]\ndistance = 2\nfov = 50')
    respelt = load(
        '\ufeff# A comment.\r\nmetrics = ["F@0.010", "psnr"]\r\nbase = "general"\r\ncolumns = []\r\n'
        "rig = { fov = 50.0, distance = 2.0, size = [512, 512] }\r\noptions = { antialias = true }"
    )
    assert plain == respelt
    assert plain.signature.startswith("mine@")
    edits = ["", "rig.size = 64", "options.clamp = false", 'settings.2v = ["front", "back"]', 'placement = "none"']
    assert len({load(f'base = "general"\n{edit}').name for edit in edits}) == len(edits)


def test_a_file_named_like_a_shipped_protocol_is_another(load):
    assert load('base = "fb150"', "fb150.toml").name.startswith("fb150@")


def test_a_protocol_is_restored_without_its_file(load, tmp_path):
    text = 'base = "toys300"\nconvention = "brush"\noptions.clamp = true\nrig.cameras = [{ position = [1, 2, 3] }]'
    protocol = load(text).with_overrides(["psnr_cap=60"])
    assert (protocol.alpha, protocol.clamp) == ("premultiplied_bytes", True)
    assert load(text).with_overrides(protocol.signature.split()[2:]) == protocol
    (tmp_path / "mine.toml").unlink()
    assert Protocol.restore(protocol.name, protocol.overrides, protocol.definition) == protocol
    assert pickle.loads(pickle.dumps(protocol)) == protocol


def test_narrower_metrics_drop_the_inherited_columns_that_they_lack(load):
    assert load('base = "general"\nmetrics = ["psnr", "f@0.1"]').preset.columns == ()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("metrics = [", "not a TOML file"),
        ("metric = []", "metric: unknown key"),
        ("metrics = []", "metrics:"),
        ('metrics = ["fid"]', "metrics: no metric 'fid'"),
        ('metrics = ["psnr"]\ncolumns = ["ssim"]', "columns: ssim"),
        ('base = "gso"', "base: 'gso'"),
        ("base = [1]", "base:"),
        ("shipped = true", "shipped: unknown key"),
        ('name = "a b"', "name: 'a b' is not a name"),
        ('frame = "gt_box"', "frame: unknown key; it belongs under [options]"),
        ('placement = "icp"', "placement: 'icp'"),
        ('convention = "x"', "convention: 'x'"),
        ("options = 3", "options:"),
        ('options.frame = "unit"', "options.frame"),
        ("options.frames = 1", "options.frames: unknown key"),
        ("options.min_vis = 2", "options.min_vis"),
        ("rig.distance = -1", "rig.distance"),
        ("rig.distance = nan", "rig.distance"),
        ('rig.distance = "2"', "rig.distance"),
        ("rig.elevations = [0, 100]", "rig.elevations[1]"),
        ("rig.size = 100000", "rig.size:"),
        ('rig.up = "x"', "rig.up"),
        ("rig = { fov = 40, focal = 280 }", "rig.fov and rig.focal"),
        (f"rig.azimuths = {list(range(360))}", "rig: has 1,080 cameras"),
        ("rig.cameras = [{ azimuth = 3 }]", "rig.cameras[0]: give elevation and azimuth"),
        ("rig.cameras = [{ c2w = [[2, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 3]] }]", "rig.cameras[0]: c2w"),
        ('settings.2v = "front"', "settings.2v"),
        ('settings.2v = ["front", "front"]', "settings.2v: lists a view twice"),
        ('settings.2v = ["orbit00"]', "two views are called orbit00"),
    ],
)
def test_a_bad_file_is_refused_by_key(load, text, named):
    with pytest.raises(InputError, match=r"mine\.toml: ") as refused:
        load(text)
    assert named in str(refused.value)


@pytest.mark.parametrize(("name", "message"), [("absent.toml", "No such file"), ("gso", "choose from .*fb150")])
def test_an_unknown_protocol(name, message):
    with pytest.raises(InputError, match=message):
        Protocol.named(name)
