import json
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.errors import InputError
from forgebench.generators.command import Workspace, build_command, driver_file, require_defined
from forgebench.generators.definitions import SHIPPED_DRIVERS, check_table, method_label, resolve
from forgebench.generators.origin import recipe
from forgebench.generators.staging import selection
from forgebench.protocols.loading import load_preset

INSTALLED = {"interpreter": "/env/bin/python", "workdir": "/upstream"}


def define(method, *tables, protocol="toys300", setting="4v"):
    checked = [json.loads(json.dumps(check_table(table, Path("/study"), "forge.toml"))) for table in tables]
    return resolve(method, "mine", load_preset(protocol), setting, *checked)


def command_for(definition, gpus=("3",), out="/out"):
    return build_command(
        definition, "mine", "4v", ("front", "side", "back", "oside"), Workspace(Path("/work space")), Path(out), gpus
    )


@pytest.mark.parametrize(
    ("method", "protocol", "setting", "placement"),
    [
        ("FORGE3D", "fb150", "4v", "none"),
        ("ReconViaGen", "fb150", "1v", "align"),
        ("amodal3r", "omni300", "4v", "align"),
        ("hunyuan3d_2mv", "toys300", "4v", "align"),
        ("Cupid", "toys300", "1v", "align"),
        ("Pixal3D", "fb150", "4v", "cammap-recenter"),
        ("Pixal3D", "omni300", "4v", "cammap"),
        ("Pixal3D", "toys300", "1v", "cammap"),
        ("mine", "fb150", "4v", "none"),
    ],
)
def test_placements_are_the_protocols(method, protocol, setting, placement):
    assert define(method, protocol=protocol, setting=setting).placement == placement


def test_labels():
    assert [method_label(name) for name in ("hunyuan", "PIXAL3D", "my_net")] == ["Hunyuan3D-2mv", "Pixal3D", "my_net"]


@pytest.mark.parametrize(
    ("protocol", "setting", "pipeline"),
    [("fb150", "4v", "recentered"), ("fb150", "1v", "single_view"), ("toys300", "1v", "multi_view")],
)
def test_pixal3d_runs_the_protocols_pipeline(protocol, setting, pipeline):
    argv = command_for(define("pixal3d", INSTALLED, protocol=protocol, setting=setting)).argv
    assert argv[argv.index("--pipeline") + 1] == pipeline


@pytest.mark.parametrize("driver", SHIPPED_DRIVERS)
def test_every_shipped_driver_has_its_file(driver):
    assert driver_file(define("mine", {"driver": driver})).is_file()


def test_a_driver_brings_its_placement_and_weights_to_any_method():
    assert define("pixal3d", {}, {"driver": "pixal3d-multi-view"}, protocol="fb150").placement == "cammap"
    variant = define("variant", {"driver": "amodal3r"})
    assert (variant.placement, variant.checkpoints) == ("align", ["hf:Sm0kyWu/Amodal3R"])


def test_a_front_only_4v_run_is_labelled():
    assert define("cupid", {"note": "fp16"}).note == "front view only; fp16"
    assert define("cupid", setting="1v").note == define("cupid", {"command": "mine.sh"}).note == ""


def test_a_cell_overrides_its_method():
    method = {"command": "run.sh {out}", "seed": 1, "env": {"A": 1}, "when": {"4v": {"seed": 2}, "1v": {"seed": 3}}}
    cell = {"driver": "other.py", "placement": "cammap", "inputs": "recentred", "env": {"B": "b"}}
    definition = define("cupid", method, cell)
    assert (definition.driver, definition.command, definition.seed) == ("/study/other.py", (), 2)
    assert (definition.placement, definition.inputs) == ("cammap", "/study/recentred")
    assert (definition.env, definition.checkpoints) == ({"A": "1", "B": "b"}, ())


def test_forge3d_gets_its_eight_arguments_and_every_gpu():
    command = command_for(define("FORGE3D", INSTALLED), gpus=["0", "2"])
    assert command.argv[2:] == [
        "0 2", "/work space/exp", "toys4k300_rand", "4", "/upstream/step_0080000.pt", "/upstream/step_0032000.pt",
        "/work space/scratch", "mine_4v",
    ]  # fmt: skip
    assert (command.env["S2B"], command.env["OBJFILE"]) == ("4", "/work space/objects.txt")
    assert "CUDA_VISIBLE_DEVICES" not in command.env


@pytest.mark.parametrize(
    ("method", "table", "cause"),
    [
        ("forge3d", INSTALLED | {"env": {"S2B": 8}}, "S2B = 8"),
        ("cupid", {"workdir": "x"}, "needs `interpreter`"),
        ("mine", {}, "a `driver` or `command`"),
    ],
)
def test_a_method_that_cannot_run_says_why(method, table, cause):
    with pytest.raises(InputError, match=cause):
        require_defined(define(method, table))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"comand": "x"}, "did you mean `command`"),
        ({"command": "x {output}"}, "unknown placeholder {output}"),
        ({"command": "x > log"}, "no shell"),
        ({"command": "S2B=4 x"}, "no shell"),
        ({"command": "x 'y"}, "No closing quotation"),
        ({"command": "x", "driver": "x.py"}, "keep one"),
        ({"driver": "pixal"}, "pixal3d-multi-view"),
        ({"seed": "42"}, "whole number"),
        ({"batch": 0}, "above 0"),
        ({"placement": "icp"}, "cammap-recenter"),
        ({"when": {"4v": {"seeds": 1}}}, "when.4v: unknown key"),
    ],
)
def test_a_bad_table_is_refused(table, cause):
    with pytest.raises(InputError, match=f"forge.toml.*{cause}"):
        define("mine", table)


@given(st.text(alphabet="ab '\"$;{}\\\n`*", min_size=1))
def test_a_path_stays_one_argument_when_run_and_when_printed(name):
    command = command_for(define("mine", {"command": "gen.py --out={out} {seed}"}), out=f"/{name}{{seed}}")
    assert command.argv == [sys.executable, "gen.py", f"--out=/{name}{{seed}}", "42"]
    assert shlex.split(str(command))[-4:] == command.argv


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        (["a", "b"], ["b"]),
        ({"a": {"view_idx": [1]}, "b": {"view_idx": [2]}}, {"b": {"view_idx": [2]}}),
        (
            {"tags": ["front"], "selections": [{"object": "a", "view_idx": 1}, {"object": "b", "view_idx": 2}]},
            {"tags": ["front"], "selections": [{"object": "b", "view_idx": 2}]},
        ),
        (["a"], {"objects": ["b"]}),
    ],
)
def test_a_selection_keeps_the_datasets_layout(tmp_path, whole, expected):
    (tmp_path / "selection.json").write_text(json.dumps(whole))
    assert json.loads(selection(tmp_path, ["b"])) == expected


def test_a_word_of_a_list_may_start_in_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    definition = define("mine", {"command": ["~/bin/run", "a b"], "args": ["--config", "~/my net.yaml"]})
    assert command_for(definition).argv == ["/home/me/bin/run", "a b", "--config", "/home/me/my net.yaml"]


def test_a_checkpoint_may_be_larger_than_any_mesh(tmp_path, monkeypatch):
    monkeypatch.setattr("forgebench.formats.limits.FILE_BYTES", 2)
    (tmp_path / "weights.pt").write_bytes(b"abc")
    definition = define("mine", {"command": "run", "checkpoints": str(tmp_path / "weights.pt")})
    # The digest of "abc" in FIPS 180.
    assert recipe(definition)["checkpoints"] == ["ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"]
