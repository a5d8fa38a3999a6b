"""From a definition to the argument list, variables and folder of one launch."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forgebench.errors import InputError
from forgebench.generators.definitions import HUB_PREFIX, PLACEHOLDER, PLACEHOLDERS, SHIPPED_DRIVERS, Definition

DRIVERS_FOLDER = Path(__file__).with_name("drivers")
_DRIVER_ARGUMENTS = (
    "--exp", "{exp}", "--out", "{out}", "--objects", "{objects_file}", "--tags", "{tags}", "--seed", "{seed}",
)  # fmt: skip
_MAX_S2B = 4  # FORGE3D runs out of memory above this


@dataclass(frozen=True)
class Workspace:
    """The files of one launch, all in a folder that no other launch uses."""

    root: Path

    @property
    def exp(self) -> Path:
        return self.root / "exp"

    @property
    def selection(self) -> Path:
        return self.exp / "selection.json"

    @property
    def objects_file(self) -> Path:
        return self.root / "objects.txt"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str]  # on top of ours
    cwd: Path

    def __str__(self) -> str:
        """What to type in a shell for the same effect."""
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.env.items()]
        return " ".join(["cd", shlex.quote(str(self.cwd)), "&&", *variables, shlex.join(self.argv)])


def build_command(
    definition: Definition,
    dataset: str,
    setting: str,
    tags: Sequence[str],
    workspace: Workspace,
    out: Path,
    gpus: Sequence[str],
) -> Command:
    """Each word is filled in by itself, so a value stays one argument whatever it holds."""
    checkpoints = [str(checkpoint) for checkpoint in locate_checkpoints(definition)]
    values = {
        "exp": workspace.exp,
        "objects_file": workspace.objects_file,
        "selection": workspace.selection,
        "scratch": workspace.scratch,
        "out": out,
        # The leases have shared the objects out already: a launch is the only shard of its own list.
        "shard": 0,
        "nshards": 1,
        "gpus": " ".join(gpus),
        "seed": definition.seed,
        "checkpoints": " ".join(checkpoints),
        "interpreter": definition.interpreter or sys.executable,
        "workdir": working_folder(definition),
        "dataset": dataset,
        "dataset_name": definition.dataset_name,
        "setting": setting,
        "views": len(tags),
        "tags": ",".join(tags),
        "cell": f"{dataset}_{setting}",
    }
    argv = []
    for word in _template(definition):
        argv += checkpoints if word == "{checkpoints}" else [_fill(word, values)]
    env = {name: _fill(text, values) for name, text in definition.env.items()}
    if not definition.all_gpus:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    if definition.driver and definition.driver not in SHIPPED_DRIVERS:
        inherited = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited, str(DRIVERS_FOLDER)]))  # for `import driverkit`
    return Command(argv, env, working_folder(definition))


def _template(definition: Definition) -> list[str]:
    if definition.driver is None:
        program, *rest = definition.command
        if program.endswith(".py"):
            return ["{interpreter}", program, *rest, *definition.args]
        named_python = definition.interpreter and program in ("python", "python3")
        return ["{interpreter}" if named_python else program, *rest, *definition.args]
    flags = [*definition.script[1:], *definition.args]
    checkpoints = ["--checkpoints", "{checkpoints}"] if definition.checkpoints else []
    return ["{interpreter}", str(driver_file(definition)), *flags, *_DRIVER_ARGUMENTS, *checkpoints]


def _fill(template: str, values: Mapping[str, object]) -> str:
    return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


def driver_file(definition: Definition) -> Path:
    return DRIVERS_FOLDER / definition.script[0]  # the user's own has an absolute path


def working_folder(definition: Definition) -> Path:
    if definition.workdir:
        return Path(definition.workdir)
    return driver_file(definition).parent if definition.driver else Path(definition.study_folder or ".")


def locate_checkpoints(definition: Definition) -> list[Path | str]:
    """Each checkpoint's path, or its Hugging Face id as text."""
    return [
        name.removeprefix(HUB_PREFIX) if name.startswith(HUB_PREFIX) else working_folder(definition) / name
        for name in definition.checkpoints
    ]


def require_defined(definition: Definition) -> None:
    """Raise unless the definition says how to run the method."""
    if not definition.driver and not definition.command:
        raise _fault(definition, "needs a `driver` or `command`, unless its meshes come by `forge add meshes`")
    if lacking := [f"`{key}`" for key in definition.lacking]:
        raise _fault(definition, f"needs {' and '.join(lacking)}")
    for name in PLACEHOLDER.findall(" ".join([*definition.command, *definition.args, *definition.env.values()])):
        if name not in PLACEHOLDERS:
            raise _fault(definition, f"uses {{{name}}}, but this cell has no such tag")
    if not definition.tags.get("seed", "0").isdecimal():
        raise _fault(definition, f"has the tag seed={definition.tags['seed']}, but a seed is a whole number")
    s2b = definition.env.get("S2B", "1")
    if not s2b.isdigit() or not 1 <= int(s2b) <= _MAX_S2B:
        raise _fault(definition, f"has S2B = {s2b}, but it must be 1 to {_MAX_S2B}: more runs out of GPU memory")


def require_shareable(definition: Definition, gpus: Sequence[str]) -> None:
    """Raise if each GPU's process would make every object, writing over the others' files."""
    used = PLACEHOLDER.findall(" ".join([*_template(definition), *definition.env.values()]))
    if len(gpus) > 1 and not definition.all_gpus and {"exp", "objects_file", "selection"}.isdisjoint(used):
        raise _fault(
            definition, "needs {exp}, {objects_file} or {selection} to tell each GPU which objects are its own"
        )


def require_installed(definition: Definition, command: Command) -> None:
    """Raise unless this machine has everything that the definition names."""
    paths = [("workdir", command.cwd), ("inputs", definition.inputs)]
    paths += [("driver", driver_file(definition))] if definition.driver else []
    if definition.command and definition.command[0].endswith(".py"):
        paths += [("command", command.cwd / command.argv[1])]
    paths += [("checkpoints", path) for path in locate_checkpoints(definition) if isinstance(path, Path)]
    for key, path in paths:
        if path and not Path(path).exists():
            raise _fault(definition, f"names {path} as `{key}`, which does not exist")
    program = command.argv[0]
    if not shutil.which(command.cwd / program if "/" in program else program, path=command.env.get("PATH")):
        raise _fault(definition, f"runs {program}, which is not an executable file")


def _fault(definition: Definition, cause: str) -> InputError:
    fix = f"Edit [methods.{definition.name}] in your study file, then run: forge add study FILE"
    return InputError(f"method {definition.name} {cause}. {fix}")
