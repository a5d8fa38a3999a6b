"""Print pip constraints that hold each dependency in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name not in ("test", "lint")]
for requirement in sum(extras, project["dependencies"]):
    if not (found := re.fullmatch(r"([\w.-]+)(?:\[.*\])? *>= *([\w.]+)[^;]*(;.*)?", requirement)):
        raise SystemExit(f"pyproject.toml: give {requirement} a lower bound, as in NAME>=1.2")
    print(f"{found[1]}=={found[2]}{found[3] or ''}")
