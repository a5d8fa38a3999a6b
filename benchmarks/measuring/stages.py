"""Where a scoring's time goes: `stages.py DB DEVICE OBJECTS` profiles the first objects of a scored registry."""

import os
import sys
from pathlib import Path

import torch
from torch.autograd import DeviceType

from forgebench.evaluator.graphs import allow_graphs
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import ScoreJob
from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.history import score_jobs


def stage_milliseconds(jobs: list[ScoreJob], device: str) -> dict[str, float]:
    """Measure, for each scoring, the device's time in each stage."""
    allow_graphs()
    evaluator = Evaluator(device)
    evaluator._pool.size = 1  # The profiler sees only this thread.
    for warm_up in [jobs[:1]] if device == "cpu" else [jobs, jobs]:  # The second pass records the CUDA graphs.
        evaluator.evaluate(warm_up)
    batch = evaluator.prefetch(jobs)
    for inputs in batch.objects:
        for job in inputs.jobs:
            inputs.wait_for(job)
    stages: dict[str, float] = {}
    with torch.profiler.profile() as profile:
        evaluator.run(batch)
    total = 0.0
    for event in (event for event in profile.events() if event.device_type == DeviceType.CPU):
        spent = event.cpu_time_total if device == "cpu" else event.device_time_total
        total += spent * (event.cpu_parent is None)
        if event.name.startswith("forge: "):
            stages[event.name[7:]] = stages.get(event.name[7:], 0) + spent
    stages["other"] = total - sum(stages.values())
    return {name: microseconds / 1e3 / len(jobs) for name, microseconds in stages.items()}


def scored_jobs(db: Path, objects: int) -> list[ScoreJob]:
    with open_registry(db) as registry:
        states = cell_states(registry)
        names = states[0].scored[:objects]
        return [job for state in states for job in score_jobs(registry, state, names).values()]


def main(db: str, device: str, objects: str) -> None:
    os.environ["FORGE_CACHE_GB"] = "0"
    stages = stage_milliseconds(scored_jobs(Path(db), int(objects)), device)
    print("  ms by stage:", ", ".join(f"{name} {value:.1f}" for name, value in stages.items()))
    if device != "cpu":
        print(f"  GPU memory reserved by torch: {torch.cuda.max_memory_reserved(device) / 2**30:.1f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
