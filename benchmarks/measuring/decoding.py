"""The host's CPU time to decode an object: `decoding.py DB OBJECTS` takes the first objects of a scored registry.

The files go through helper processes and onto shared atlases, as they do for a GPU.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from forgebench.evaluator.inputs.loading import Decoders, ObjectInputs
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.jobs import ScoreJob
from measuring.shell import cpu_seconds
from measuring.stages import scored_jobs


def milliseconds(jobs: list[ScoreJob], decoders: Decoders) -> float:
    began = cpu_seconds(psutil.Process())
    for job in jobs:
        inputs = ObjectInputs([job], decoders, GPU_ATLAS_HEIGHT)
        inputs.wait_for(job)
        inputs.atlases()
    return (cpu_seconds(psutil.Process()) - began) * 1e3 / len(jobs)


def main(db: str, objects: str) -> None:
    jobs = list({job.object_name: job for job in scored_jobs(Path(db), int(objects))}.values())
    decoders = Decoders(torch.device("cpu"))
    decoders.in_processes = True
    with tempfile.TemporaryDirectory() as folder:
        cache = replace(decoders.photo_cache, folder=Path(folder, "photos"), limit=4 << 30)
        decoders.photo_cache = replace(cache, limit=0)
        milliseconds(jobs, decoders)  # This starts the helpers.
        uncached = milliseconds(jobs, decoders)
        decoders.photo_cache = cache
        first, later = milliseconds(jobs, decoders), milliseconds(jobs, decoders)
    print(
        f"  host CPU to decode an object: {first:.0f} ms first, {later:.0f} ms later, {uncached:.0f} ms with no cache"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
