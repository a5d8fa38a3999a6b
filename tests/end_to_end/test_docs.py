"""The docs are held to the real command line: what they show must run, and what it offers must be in them."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from forgebench.cli import app
from forgebench.cli.overview import TASKS
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.protocols.options import CHOICES, OPTIONS
from forgebench.workflows.demo.shapes import shape

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
FORGE = typer.main.get_command(app)


def commands_under(group, prefix):
    yield prefix, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands_under(command, f"{prefix} {name}")


COMMANDS = dict(commands_under(FORGE, "forge"))


def tokens(path, kind):
    blocks = MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))
    return [token for block in blocks for token in [block, *(block.children or [])] if token.type == kind]


def options_of(command):
    return {flag for param in command.params for flag in [*param.opts, *param.secondary_opts] if flag.startswith("--")}


def forge_calls(text):
    """The words of each `forge ...` that starts a line, or follows a prompt or `&&`."""
    for call in re.findall(r"(?:^ *|\$ |&& )(?=(forge .*))", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(call, comments=True)
        yield list(takewhile(lambda word: word not in ("&&", "&", ">", "2>", "|"), words))


def parse(words):
    """Click's own parsing, short of running the command."""
    if words[1] == "--db":
        words = ["forge", *words[3:]]
    name = max((name for name in COMMANDS if words[: name.count(" ") + 1] == name.split()), key=len)
    rest = words[name.count(" ") + 1 :]
    assert not hasattr(COMMANDS[name], "commands") or rest[0].startswith("--"), f"no such command: {words}"
    if "--help" not in rest and name != "forge":
        COMMANDS[name].make_context(name, rest)


def check_fragment(text):
    """Prose and usage lines leave arguments out, but their command and its options must exist."""
    name = max((name for name in COMMANDS if f"{text} ".startswith(f"{name} ")), key=len)
    rest = text.removeprefix(name)
    assert not hasattr(COMMANDS[name], "commands") or not re.match(" [a-z]", rest), f"no such command: {text}"
    assert set(re.findall(r"--[a-z-]+", rest)) <= {"--help", *options_of(COMMANDS[name])}, text


def test_the_walkthrough_runs_as_written(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("gourd", "vase"):
        (tmp_path / f"scans/{name}.glb").write_bytes(encode_glb(shape(name, steps=12)))
    script = "".join(
        block.content for block in tokens(PAGES["docs/how-to/whole-study.md"], "fence") if block.info == "sh"
    )
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env.pop("FORGE_DB", None)
    run = subprocess.run(["sh", "-exc", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("2/2 final") == 2
    rows = re.findall(r"^(Egg \(ours\)|Visual hull) & 2 & (.*)", (tmp_path / "table.tex").read_text(), re.MULTILINE)
    assert {label: cells.count(r"\textbf") for label, cells in rows} == {"Egg (ours)": 0, "Visual hull": 3}
    assert (tmp_path / "site/index.html").is_file()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_its_options_are_in_the_docs(name):
    texts = (path.read_text(encoding="utf-8") for path in PAGES.values())
    about = "\n".join(text for text in texts if re.search(rf"\b{name}\b", text))
    assert about, f"no page mentions `{name}`"
    assert options_of(COMMANDS[name]) - set(re.findall(r"--[a-z-]+", about)) - {"--db", "--show-completion"} == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(forge, name):
    assert "Example: forge" in " ".join(forge(*name.split()[1:], "--help").out.split())
    example = " ".join(COMMANDS[name].help.partition("Example:")[2].split())
    assert example.startswith(name)
    parse(next(forge_calls(example)))


def test_the_version_is_the_installed_one(forge):
    assert forge("--version").out == f"forgebench {version('forgebench')}\n"


def test_the_help_lists_each_command_once_under_its_task(forge):
    shown = forge("--help").out
    listed = re.findall(r"^  ([a-z]+)  +[A-Z].*\.$", shown, re.MULTILINE)
    assert sorted(listed) == sorted(FORGE.commands)
    assert re.findall(r"^(\S.*):$", shown, re.MULTILINE) == ["Options", *TASKS]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_argument_and_option_is_explained(name):
    assert [param.name for param in COMMANDS[name].params if not (param.help or "").partition("[default")[0]] == []


@pytest.mark.parametrize("page", PAGES)
def test_each_command_shown_parses(page):
    for block in tokens(PAGES[page], "fence"):
        usage = re.compile(r"^forge [^#\n]*\[.*", re.MULTILINE)
        for line in usage.findall(block.content):
            check_fragment(line)
        for words in forge_calls(usage.sub("", block.content)):
            parse(words)
    for code in tokens(PAGES[page], "code_inline"):
        if code.content.startswith("forge "):
            check_fragment(code.content)


@pytest.mark.parametrize("line", ["forge tabel a 4v", "forge table a", "forge claim --gpus 1", "forge add mesh a"])
def test_a_wrong_command_is_noticed(line):
    with pytest.raises(Exception, match=r"(?i)no such|missing"):
        parse(line.split())


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    path = PAGES[page]
    links = [link.attrs["href"] for link in tokens(path, "link_open")]
    for link in links + [image.attrs["src"] for image in tokens(path, "image")]:
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_links_every_page():
    linked = {link.attrs["href"].partition("#")[0] for link in tokens(PAGES["README.md"], "link_open")}
    assert set(PAGES) - linked == {"README.md"}


def test_every_option_of_a_protocol_is_on_its_page():
    shown = set(re.findall(r"`(\w+)=?`", PAGES["docs/reference/options.md"].read_text(encoding="utf-8")))
    assert {*OPTIONS, *(value for values in CHOICES.values() for value in values)} - shown == set()


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    headings = re.findall(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert headings[0] == version
