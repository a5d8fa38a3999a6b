"""Count the operations that a GPU is given for one object, and the host's waits for it. This needs no card.

    python -m benchmarks.launches [--top 12]

The host sets a GPU worker's pace, so these counts are what its speed follows. Views of a tensor and bare allocations
launch nothing, and are left out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.fake_gpu import FakeGpu
from tests.support.fake_gpu.jobs import mesh_job, place_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--top", type=int, default=0, help="also list this many of the commonest operations")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, FakeGpu() as gpu:
        jobs = {
            "fb, 23 crops of 420 px": mesh_job(Path(work), photos=23, side=420),
            "align, 4 views": place_job(Path(work)),
            "align by colour, 4 views": place_job(Path(work), overrides=["align_tiebreak=colour"]),
            "fit, 4 views": place_job(Path(work), "fit"),
        }
        for label, job in jobs.items():
            run = gpu.run([job], allowed_waits=sys.maxsize)
            launches = run.launches[job.object_name]
            print(f"{label}: {launches.total():,} operations, {len(run.waits)} waits outside the read-back")
            for name, count in launches.most_common(args.top):
                print(f"  {count:5} {name}")


if __name__ == "__main__":
    main()
