"""A user's own driver: it finds its objects, skips existing outputs and copies a mesh. plan.json lists faults."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--exp", type=Path)
parser.add_argument("--out", type=Path)
parser.add_argument("--selection", type=Path)
parser.add_argument("--shard", type=int, default=0)
parser.add_argument("--nshards", type=int, default=1)
options, rest = parser.parse_known_args()

if options.selection:
    names = json.loads(options.selection.read_text())["objects"]
else:
    names = sorted(file.name.removesuffix("_front.png") for file in options.exp.glob("inputs/*_front.png"))
names = names[options.shard :: options.nshards]
walk = os.walk(options.exp, followlinks=True)
seen = sorted(os.path.relpath(f"{folder}/{file}", options.exp) for folder, _, files in walk for file in files)
call = {"names": names, "seen": seen, "rest": rest, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "pid": os.getpid()}
with Path("calls.jsonl").open("a") as calls:
    calls.write(json.dumps(call) + "\n")

plan, mesh = json.loads(Path("plan.json").read_text()), Path("mesh.glb").read_bytes()
if plan.get("*") == "cannot load":
    sys.exit("ModuleNotFoundError: No module named 'spconv'")
options.out.mkdir(parents=True, exist_ok=True)
for name in names:
    target, fault = options.out / f"{name}.glb", plan.get(name, plan.get("*"))
    if target.exists() or fault == "skip":
        continue
    if fault == "vandal":
        for path in seen:
            (options.exp / path).write_bytes(b"spoilt")
    if fault == "oom":
        sys.exit("CUDA out of memory")
    if fault == "hang":
        time.sleep(120)
    if fault == "half an obj":
        target.with_suffix(".obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    else:
        target.write_bytes(mesh[:100] if fault in ("truncate", "killed") else mesh)
    if fault in ("killed", "half an obj"):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.02)
