"""Count the operations that a GPU is given for one object, and the host's waits for it. This needs no card.

    python -m benchmarks.launches [--top 12]

The host sets a GPU worker's pace, so these counts are what its speed follows. Views of a tensor and bare allocations
launch nothing, and are left out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from forgebench.jobs import Job
from tests.support.fake_gpu import FakeGpu
from tests.support.fake_gpu.jobs import mesh_job, place_job


def report(label: str, gpu: FakeGpu, job: Job, top: int) -> None:
    run = gpu.run([job], allowed_waits=sys.maxsize)
    launches = run.launches[job.object_name]
    print(f"{label}: {launches.total():,} operations, {len(run.waits)} waits outside the read-back", flush=True)
    for name, count in launches.most_common(top):
        print(f"  {count:5} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--top", type=int, default=0, help="also list this many of the commonest operations")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        fb = mesh_job(Path(work), photos=23, side=420)
        with FakeGpu(with_cache=True) as gpu:
            gpu.run([fb])
            report("fb, 23 crops of 420 px, on a later run", gpu, fb, args.top)
        jobs = {
            "fb, 23 crops of 420 px": fb,
            "toys, 4 crops and 24 orbit views": mesh_job(Path(work), "toys300", photos=4, side=420, orbit=24),
            "align, 4 views": place_job(Path(work)),
            "align by colour, 4 views": place_job(Path(work), overrides=["align_tiebreak=colour"]),
            "fit, 4 views": place_job(Path(work), "fit"),
        }
        with FakeGpu() as gpu:
            for label, job in jobs.items():
                report(label, gpu, job, args.top)


if __name__ == "__main__":
    main()
