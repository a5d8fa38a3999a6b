"""Time `forge generate` and `forge todo` on copies of one object of a dataset.

Usage: python benchmarks/generate.py EXP OBJECT [COUNT ...]

`copy` is a generator that only copies a mesh, so its time is what forgebench itself adds to each object.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COPY = """
import shutil, sys
for name in open(sys.argv[1]).read().split():
    shutil.copyfile(sys.argv[3], sys.argv[2] + "/" + name + ".glb")
"""


def write_study(exp: Path, name: str, count: int, root: Path) -> None:
    for folder in ("inputs", "renders", "gt"):
        (root / folder).mkdir()
        for source in [*(exp / folder).glob(f"{name}_*"), *(exp / folder).glob(name)]:
            for index in range(count):
                (root / folder / source.name.replace(name, f"object{index:05d}")).symlink_to(source)
    command = [sys.executable, "-c", COPY, "{objects_file}", "{out}", str(exp / "gt" / name / "canon.glb")]
    study = f'[datasets.d]\nprotocol = "toys300"\nexp = "."\n[methods.copy]\ncommand = {json.dumps(command)}\n'
    (root / "forge.toml").write_text(study)


def timed(root: Path, *words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "forgebench", *words], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - start


def main(exp: str, name: str, *counts: str) -> None:
    for count in map(int, counts or (10, 100)):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            write_study(Path(exp).resolve(), name, count, root)
            timed(root, "add", "study", "forge.toml")
            for method in ("copy", "visual-hull"):
                seconds = timed(root, "generate", "d", "4v", method, "--cpu")
                print(f"{count} objects, {method}: {seconds:.1f} s, {1000 * seconds / count:.0f} ms an object")
            print(f"{count} objects, todo: {timed(root, 'todo'):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
