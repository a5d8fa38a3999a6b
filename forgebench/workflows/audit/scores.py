"""Draw each view once, and score it under many protocols with the evaluator's own pairs and metrics."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from forgebench.errors import InputError
from forgebench.evaluator.render.drawing import Drawn
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import ScoreJob
from forgebench.report.table.columns import mean
from forgebench.workflows.audit.pairs import AtlasScorer, Question
from forgebench.workflows.audit.subjects import Subject

PROGRESS_SECONDS = 10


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
            if drawn.references.photo is not None:
                crop = drawn.references.atlas.tiles[tile].of
                for alpha in (0, 255):
                    chosen = crop(drawn.references.photo[3]) == alpha
                    self.pixels[alpha] += int(chosen.count_nonzero())
                    self.covered[alpha] += (crop(drawn.render[3]) * chosen).sum().item()


def answer(
    evaluator: Evaluator, asked: Sequence[tuple[Subject, Iterable[Question]]], say: Callable[[str], None]
) -> list[Answers]:
    """Only the split and antialiasing need another render. A bad file raises, unless it is a peer's."""
    answers = [Answers({question: {} for question in questions}) for _, questions in asked]
    # The evaluator checks the photos for these metrics. Unmasked, it lets those with no alpha pass.
    metrics = tuple({question.metric for each in answers for question in each.values})
    chunks: dict[tuple[str, str], dict[ScoreJob, list[tuple[int, list[Question]]]]] = defaultdict(dict)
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
                chunks[split, job.object_name].setdefault(drawing, []).append((index, questions))

    done, total = 0, sum(len(job.views) for chunk in chunks.values() for job in chunk)
    reported, scorer = time.monotonic(), None
    hint = "; --set metrics=psnr is several times faster" * (len(metrics) > 1 and evaluator.device.type == "cpu")
    for chunk in chunks.values():
        jobs = [job for job, askers in chunk.items() if any(not answers[index].failure for index, _ in askers)]
        for job, drawn in _drawings(evaluator, jobs):
            if isinstance(drawn, InputError):
                for index, _ in chunk[job]:
                    answers[index].failure = str(drawn)
                continue
            with evaluator.computing():
                if scorer is None or scorer.references is not drawn.references:
                    scorer = AtlasScorer(evaluator.networks, drawn.references)
                for index, questions in chunk[job]:
                    answers[index].add(drawn, asked[index][0].input_tags, scorer.score(drawn.render, questions))
            done += len(drawn.tiles)
            if time.monotonic() - reported > PROGRESS_SECONDS:
                reported = time.monotonic()
                say(f"{done:,}/{total:,} renders scored{hint}")
                hint = ""
        for (subject, _), found in zip(asked, answers, strict=True):
            if found.failure and (not subject.peer or all(each.failure for each in answers)):
                raise InputError(found.failure)
    return answers


def _drawings(evaluator: Evaluator, jobs: list[ScoreJob]) -> Iterator[tuple[ScoreJob, Drawn | InputError]]:
    """Each atlas, then an error for each job that could not be drawn in full."""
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
