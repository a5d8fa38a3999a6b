"""Check and time everything that runs on a GPU, in under 8 minutes, printing each result as it comes.

    python benchmarks/gpu.py [PART ...] | tee gpu.txt
    python benchmarks/gpu.py --rehearse

It uses the first GPU that CUDA_VISIBLE_DEVICES allows. The parts run most wanted first. One that fails does not stop
the rest, and one whose libraries are missing is skipped. The exit status is 1 if a part failed or got no time.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from measuring.parts import TARGETS, Parts, Skipped
from measuring.shell import BENCHMARKS, CommandFailed, Shell, say

# No part may take more than this share of the budget, so that one which hangs leaves time for the others.
LARGEST_SHARE = 0.4
CLEANING_UP_SECONDS, SHORTEST_PART_SECONDS = 10, 5
DESCRIBE_MACHINE = """
import os, sys, torch
from forgebench.evaluator.device import describe_device, pick_device
device = describe_device(pick_device(cpu=True) if sys.argv[1] == "cpu" else pick_device(gpu=0))
print(f"{device}, {len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}, torch {torch.__version__}")
"""


def run_part(name: str, part: Callable[[], None]) -> str:
    """Run the part, and return what came of it."""
    say(f"\n{name}" + (f" (target: {TARGETS[name]})" if name in TARGETS else ""))
    began, verdict = time.monotonic(), "passed"
    try:
        part()
    except Skipped as reason:
        say(f"  skipped: {reason}")
        verdict = "skipped"
    except Exception as error:
        say(f"  FAILED: {error if isinstance(error, CommandFailed) else repr(error)}")
        verdict = "FAILED"
    say(f"  [{time.monotonic() - began:.0f} s]")
    return verdict


def run(parts: Parts, names: list[str], seconds: float) -> bool:
    """Run the named parts within the shell's deadline, and say whether none failed."""
    shell, end = parts.shell, parts.shell.deadline
    verdicts: dict[str, list[str]] = {}
    for name, part in parts.in_order().items():
        if name in names:
            shell.deadline = min(end, time.monotonic() + LARGEST_SHARE * seconds)
            verdict = run_part(name, part) if end - time.monotonic() > SHORTEST_PART_SECONDS else "NO TIME LEFT"
            verdicts.setdefault(verdict, []).append(name)
    say("")
    for verdict, which in verdicts.items():
        say(f"{verdict}: {' '.join(which)}")
    return verdicts.keys() <= {"passed", "skipped"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="run only these")
    parser.add_argument("--rehearse", action="store_true", help="go through every part on the CPU, at tiny sizes")
    parser.add_argument("--seconds", type=float, default=480, help="the budget")
    parser.add_argument("--shared", type=Path, help="the test data  [default: ../shared, or else ./shared]")
    args = parser.parse_args()
    places = [args.shared] if args.shared else [BENCHMARKS.parents[1] / "shared", BENCHMARKS.parent / "shared"]
    shared = next((place.resolve() for place in places if (place / "fixtures").is_dir()), None)
    if shared is None:
        parser.error(f"no fixtures in {' or '.join(map(str, places))}; name their folder with --shared")
    os.environ["FORGE_WEIGHTS"] = str(Path(os.environ.get("FORGE_WEIGHTS") or shared / "weights").resolve())

    shell = Shell(None if args.rehearse else 0, time.monotonic() + args.seconds - CLEANING_UP_SECONDS)
    # The registries are thrown away, so no untrained score outlives the run.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        parts = Parts(shell, shared, Path(work), args.rehearse)
        if unknown := set(args.parts) - parts.in_order().keys():
            parser.error(f"no part is named {', '.join(unknown)}; choose from {', '.join(parts.in_order())}")
        if args.rehearse:
            say("REHEARSAL on the CPU at tiny sizes: no figure below is a measurement.")
        try:
            say(shell.python("-c", DESCRIBE_MACHINE, shell.device).strip())
        except CommandFailed:
            with suppress(CommandFailed):
                shell.python("-m", "forgebench", "doctor", *shell.device_flags, "--set", "metrics=psnr", echo=True)
            sys.exit("Nothing was measured. With no GPU, use --rehearse.")
        try:
            started = run_part("start", parts.start) == "passed"
            passed = run(parts, args.parts or list(parts.in_order()), args.seconds)
        finally:
            parts.stop()
    sys.exit(0 if started and passed else 1)


if __name__ == "__main__":
    main()
