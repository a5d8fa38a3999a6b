"""The evaluator under measurement, for speed.py."""

import json
import os
import resource
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.autograd import DeviceType

from forgebench.evaluator import weights
from forgebench.evaluator.appearance.clip_net import build_tower
from forgebench.evaluator.scoring import Batch, Evaluator
from forgebench.jobs import Outcome, ScoreJob

MEASUREMENTS, UNTRAINED = "FORGE_BENCHMARK_FILE", "FORGE_BENCHMARK_UNTRAINED"


class MeasuredEvaluator(Evaluator):
    def run(self, batch: Batch) -> list[Outcome]:
        outcomes = super().run(batch)
        hardware = f"{torch.get_num_threads()} CPU threads"
        memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB on the host"
        if self.device.type == "cuda":
            hardware = torch.cuda.get_device_name(self.device)
            memory += f", {torch.cuda.max_memory_reserved(self.device) / 2**30:.1f} GB on the GPU"
        facts = {"device": str(self.device), "hardware": hardware, "memory": memory}
        Path(os.environ[MEASUREMENTS]).write_text(json.dumps(facts))
        return outcomes


def measured_evaluator(device: str) -> Evaluator:
    if os.environ.get(UNTRAINED):
        weights.PINNED.pop("clip-openai", None)
    return MeasuredEvaluator(device)


def use_untrained_clip(folder: Path) -> None:
    """Random weights in a real file, so that start-up pays for reading and hashing them. A real worker refuses it."""
    if not folder.exists():
        _write_weights(folder)
    os.environ.update({"FORGE_WEIGHTS": str(folder), UNTRAINED: "1"})


def _write_weights(folder: Path) -> None:
    folder.mkdir()
    tensors = {
        f"visual.{name}": 0.02 * torch.randn(like.shape) for name, like in build_tower("openai").state_dict().items()
    }
    save_file(tensors, folder / "clip-openai.safetensors")
    (folder / "alexnet.safetensors").symlink_to(Path(os.environ["FORGE_WEIGHTS"], "alexnet.safetensors").resolve())


def stage_milliseconds(jobs: list[ScoreJob], device: str) -> dict[str, float]:
    """For each scoring: the CPU time of background decoding, then the device's time in each stage."""
    evaluator = measured_evaluator(device)
    # This process's clock must see the decoding, and the profiler sees only this thread.
    evaluator._decoders.in_processes, evaluator._crew.size = False, 1
    evaluator.evaluate(jobs[: 1 if device == "cpu" else None])
    began = time.process_time()
    batch = evaluator.prefetch(jobs)
    for inputs in batch.objects:
        for job in inputs.jobs:
            inputs.wait_for(job)
    stages = {"decode": (time.process_time() - began) * 1e6}
    with torch.profiler.profile() as profile:
        evaluator.run(batch)
    total = 0.0
    for event in (event for event in profile.events() if event.device_type == DeviceType.CPU):
        spent = event.cpu_time_total if device == "cpu" else event.device_time_total
        total += spent * (event.cpu_parent is None)
        if event.name.startswith("forge: "):
            stages[event.name[7:]] = stages.get(event.name[7:], 0) + spent
    stages["other"] = total + stages["decode"] - sum(stages.values())
    return {name: microseconds / 1e3 / len(jobs) for name, microseconds in stages.items()}
