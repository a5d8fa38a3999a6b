"""Draw each view once, and score it under many protocols with the evaluator's own pairs and metrics."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator import pixel_metrics
from forgebench.evaluator.appearance import Networks
from forgebench.evaluator.drawing import Backdrop, Drawn
from forgebench.evaluator.lpips_net import LpipsOnSheet
from forgebench.evaluator.pairs import prediction_image, reference_image
from forgebench.evaluator.scoring import Evaluator
from forgebench.evaluator.sheets import Regions
from forgebench.jobs import ScoreJob
from forgebench.protocol import Protocol
from forgebench.report.columns import mean
from forgebench.workflows.audit_subjects import Subject

# The flags that act on one metric alone.
METRIC_FLAGS = {"psnr": ("psnr_pool", "psnr_cap"), "ssim": ("ssim_border",), "lpips": ("lpips_net", "lpips_range")}
_PROGRESS_SECONDS = 10
_FEATURES_KEPT = 3  # as many references as the mesh choices make; on a GPU each takes hundreds of MB


class Question(NamedTuple):
    metric: str
    protocol: Protocol


@dataclass
class Answers:
    """One subject's values: question → part (iv or nv) → object → a value for each view."""

    values: dict[Question, dict[str, dict[str, list[float]]]]
    failure: str | None = None
    # For the photos' alpha 0 and 255: how many pixels have it, and the prediction's alpha summed over those.
    pixels: Counter[int] = field(default_factory=Counter)
    covered: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    views: dict[str, set[tuple[str, str]]] = field(default_factory=lambda: defaultdict(set))  # novel ones, by split

    def mean(self, question: Question, part: str = "nv", infinity: float = inf) -> float:
        """Over each object's views, then over objects. An infinite value counts as `infinity`."""
        objects = self.values[question][part].values()
        return mean([mean([infinity if value == inf else value for value in views]) for views in objects])

    def each_view(self, question: Question) -> list[float]:
        return [value for views in self.values[question]["nv"].values() for value in views]

    def add(self, drawn: Drawn, input_tags: Collection[str], found: dict[Question, list[float]]) -> None:
        name = drawn.job.object_name
        for tag, tile in drawn.tiles.items():
            part = "iv" if tag in input_tags else "nv"
            if part == "nv":
                self.views[drawn.job.protocol.split].add((name, tag))
            for question, values in found.items():
                if not values[tile] > -inf:
                    self.failure = f"{drawn.job.prediction.source.path}: {question.metric} of {tag} is {values[tile]}"
                self.values[question].setdefault(part, {}).setdefault(name, []).append(values[tile])
            if drawn.backdrop.photo is not None:
                crop = drawn.backdrop.sheet.tiles[tile].of
                for alpha in (0, 255):
                    chosen = crop(drawn.backdrop.photo[3]) == alpha
                    self.pixels[alpha] += int(chosen.count_nonzero())
                    self.covered[alpha] += (crop(drawn.render[3]) * chosen).sum().item()


def answer(
    evaluator: Evaluator, asked: Sequence[tuple[Subject, Iterable[Question]]], say: Callable[[str], None]
) -> list[Answers]:
    """Only the split and antialiasing need another render. A bad file raises, unless it is a peer's."""
    answers = [Answers({question: {} for question in questions}) for _, questions in asked]
    # The evaluator checks the photos for these metrics. Unmasked, it lets those with no alpha pass.
    metrics = tuple({question.metric for each in answers for question in each.values})
    lots: dict[tuple[str, str], dict[ScoreJob, list[tuple[int, list[Question]]]]] = defaultdict(dict)
    for index, (subject, _) in enumerate(asked):
        by_render = defaultdict(list)
        for question in answers[index].values:
            by_render[question.protocol.split, question.protocol.antialias].append(question)
        for (split, antialias), questions in by_render.items():
            for job in subject.jobs[split]:
                protocol = replace(
                    job.protocol, split=split, antialias=antialias, alpha="premultiplied", metrics=metrics
                )
                drawing = replace(job, protocol=protocol, geometry=False)
                lots[split, job.object_name].setdefault(drawing, []).append((index, questions))

    done, total = 0, sum(len(job.views) for lot in lots.values() for job in lot)
    reported, references = time.monotonic(), None
    for lot in lots.values():
        jobs = [job for job, askers in lot.items() if any(not answers[index].failure for index, _ in askers)]
        for job, drawn in _drawings(evaluator, jobs):
            if isinstance(drawn, InputError):
                for index, _ in lot[job]:
                    answers[index].failure = str(drawn)
                continue
            with evaluator.computing():
                if references is None or references.backdrop is not drawn.backdrop:
                    references = _References(evaluator.networks, drawn.backdrop)
                for index, questions in lot[job]:
                    answers[index].add(drawn, asked[index][0].input_tags, references.score(drawn.render, questions))
            done += len(drawn.tiles)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                reported = time.monotonic()
                say(f"{done:,}/{total:,} renders scored")
        for (subject, _), found in zip(asked, answers, strict=True):
            if found.failure and (not subject.peer or all(each.failure for each in answers)):
                raise InputError(found.failure)
    return answers


def _drawings(evaluator: Evaluator, jobs: list[ScoreJob]) -> Iterator[tuple[ScoreJob, Drawn | InputError]]:
    """Each sheet, then an error for each job that could not be drawn in full."""
    undrawn = {job: len(job.views) for job in jobs}
    try:
        for drawn in evaluator.renders(jobs):
            undrawn[drawn.job] -= len(drawn.tiles)
            yield drawn.job, drawn
    except InputError as error:
        if len(jobs) == 1:
            yield jobs[0], error
            return
        # The evaluator raises one job's error, once all the others are drawn. Each must be asked for its own.
        for job in filter(undrawn.get, jobs):
            yield from (pair for pair in _drawings(evaluator, [job]) if isinstance(pair[1], InputError))


def _prediction_rules(protocol: Protocol) -> tuple[Hashable, ...]:
    return protocol.masked, protocol.pred_background, protocol.clamp, protocol.quantise


class _References:
    """One sheet's reference images. 2^k protocols make far fewer distinct images, and each pair is scored once."""

    def __init__(self, networks: Networks, backdrop: Backdrop) -> None:
        self.backdrop, self._networks, sheet = backdrop, networks, backdrop.sheet
        self._crops = Regions(sheet.tiles, (sheet.height, sheet.width), networks.device)
        self._images: dict[Hashable, Tensor] = {}
        self._features: dict[Hashable, LpipsOnSheet] = {}

    def score(self, render: Tensor, questions: Sequence[Question]) -> dict[Question, list[float]]:
        """A value for each tile."""
        by_prediction = defaultdict(list)
        for question in questions:
            by_prediction[_prediction_rules(question.protocol)].append(question)
        found = {}
        for alike in by_prediction.values():
            image = prediction_image(render, self.backdrop.photo, alike[0].protocol)
            scored: dict[Hashable, Tensor] = {}
            for metric, protocol in alike:
                own = [getattr(protocol, flag) for flag in METRIC_FLAGS[metric] if flag != "psnr_cap"]
                if (key := (metric, self._rules(protocol), *own)) not in scored:
                    scored[key] = self._measure(image, metric, protocol).double()
                found[Question(metric, protocol)] = scored[key].clamp(
                    max=protocol.psnr_cap if metric == "psnr" else inf
                )
        return dict(zip(found, torch.stack(list(found.values())).tolist(), strict=True))

    def _rules(self, protocol: Protocol) -> tuple[Hashable, ...]:
        if self.backdrop.gt_render is None:
            return protocol.alpha, protocol.ref_background, protocol.ref_quantise
        return _prediction_rules(replace(protocol, pred_background=protocol.ref_background))

    def _measure(self, image: Tensor, metric: str, protocol: Protocol) -> Tensor:
        rules, sheet = self._rules(protocol), self.backdrop.sheet
        if rules not in self._images:
            self._images[rules] = reference_image(self.backdrop.photo, self.backdrop.gt_render, protocol)
        reference = self._images[rules]
        if metric == "psnr":
            return pixel_metrics.psnr(image, reference, self._crops, protocol.psnr_pool, inf)
        if metric == "ssim":
            return pixel_metrics.ssim(image, reference, sheet.tiles, protocol.ssim_border)
        if (key := (rules, protocol.lpips_net, protocol.lpips_range)) not in self._features:
            if len(self._features) == _FEATURES_KEPT:
                self._features.clear()
            self._features[key] = LpipsOnSheet(self._networks.lpips(protocol), sheet, protocol.lpips_range, reference)
        return self._features[key].distances(image)
