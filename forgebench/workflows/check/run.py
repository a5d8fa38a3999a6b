"""Running `forge check` on a registered dataset, and wording what it found."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.evaluator.device import pick_device
from forgebench.formats.dataset.lists import exclusion_line
from forgebench.formats.files import read_text
from forgebench.metrics.catalogue import find_metric
from forgebench.registry.catalog import get_dataset
from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.inputs import dataset_inputs
from forgebench.registry.state.views import lack_of_novel_views, select_views
from forgebench.registry.wording import listing
from forgebench.report.output.text import plain
from forgebench.workflows.check.faults import CheckedObject, Finding, check_objects
from forgebench.workflows.check.published import Ceiling, published_figures, published_metrics, score_ceiling
from forgebench.workflows.progress import now_and_then

_EVIDENCE_LINES = 4  # for one fault of one object; the JSON has them all

# A faulty object's line with the evidence below it, or the line about those already excluded.
_REPORTED_FAULTS = re.compile(r"^(.*\t.*\n(#   .*\n)+|# faulty, and already excluded: .*\n)", re.MULTILINE)


@dataclass(frozen=True)
class CheckReport:
    dataset: str
    objects: list[CheckedObject]
    ceiling: Ceiling | None

    @property
    def faulty(self) -> list[CheckedObject]:
        return [checked for checked in self.objects if checked.findings]

    @property
    def unexcluded(self) -> list[CheckedObject]:
        return [checked for checked in self.faulty if checked.exclusion is None]

    @property
    def passed(self) -> bool:
        return not self.unexcluded and not (self.ceiling and self.ceiling.failed)

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "passed": self.passed,
            "n_objects": len(self.objects),
            "objects": {checked.name: asdict(checked) for checked in self.faulty},
            "ceiling": asdict(self.ceiling) if self.ceiling else None,
        }

    def exclusion_list(self) -> str:
        """For a file, which may be the one that the present exclusions came from, and so must keep them."""
        kept = [exclusion_line(plain(each.name).plain, each.exclusion) for each in self.objects if each.exclusion]
        return self._faults() + "".join(f"{line}\n" for line in kept)

    def supersedes(self, path: Path) -> bool:
        """Say whether the file is an earlier check's list, with no line of a user's that a new list would lose."""
        kept = {line.partition("\t")[0] for line in self.exclusion_list().splitlines()}
        rest = _REPORTED_FAULTS.sub("", read_text(path)).splitlines()[1:]
        return is_exclusion_list(path) and all(line.partition("\t")[0] in kept for line in rest if line.strip())

    def _faults(self) -> str:
        """A line for each faulty object, and all else in comments, so that `--exclude` reads it as it is."""
        views = sum(checked.n_views for checked in self.objects)
        verdict = f"faults in {len(self.unexcluded):,}" if self.faulty else "no faults"
        verdict += " that are not excluded" if len(self.faulty) > len(self.unexcluded) else ""
        lines = [_comment(f"{self.dataset}: checked {len(self.objects):,} objects and {views:,} views; {verdict}")]
        for checked in self.unexcluded:
            by_code = defaultdict(list)
            for finding in checked.findings:
                by_code[finding.code].append(finding)
            lines.append(exclusion_line(plain(checked.name).plain, ", ".join(by_code)))
            lines += [_comment(f"  {line}") for findings in by_code.values() for line in _evidence(findings)]
        if excluded := [checked.name for checked in self.faulty if checked.exclusion is not None]:
            lines.append(_comment(f"faulty, and already excluded: {listing(excluded, len(excluded))}"))
        return "\n".join(lines) + "\n"

    def text(self) -> str:
        ceiling = [f"{_comment(line)}\n" for line in _ceiling_lines(self.ceiling)] if self.ceiling else []
        return self._faults() + "".join(ceiling)


def is_exclusion_list(path: Path) -> bool:
    """Say whether `forge check` began this file."""
    return bool(re.match(r"# .*: checked [\d,]+ objects and [\d,]+ views; ", read_text(path)))


def check_dataset(
    db: Path,
    name: str,
    overrides: Sequence[str],
    published: bool,
    gpu: int | None,
    cpu: bool,
    say: Callable[[str], None],
) -> CheckReport:
    with open_registry(db) as registry:
        dataset, objects = get_dataset(registry, name), dataset_inputs(registry, name, overrides)
        protocol = dataset.variant(overrides)
        with registry.reading() as rows:
            if problem := lack_of_novel_views(dataset, protocol, select_views(rows, dataset, protocol).values()):
                raise InputError(problem)
    if published:
        published_figures(protocol)  # Refuse before the long part.
    device, checked, progress = pick_device(gpu, cpu, say), [], _progress("checked", say)
    for result in check_objects(objects, protocol, device):
        checked.append(result)
        progress(len(checked), len(objects))
    ceiling = score_ceiling(objects, protocol, device, _progress("scored the GT of", say)) if published else None
    return CheckReport(name, checked, ceiling)


def _progress(verb: str, say: Callable[[str], None]) -> Callable[[int, int], None]:
    tell = now_and_then(say)
    return lambda done, total: tell(f"{verb} {done:,}/{total:,} objects")


def _comment(line: str) -> str:
    return f"# {plain(line).plain}".rstrip()


def _evidence(findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:_EVIDENCE_LINES]:
        yield f"{finding.view or 'GT'}: {finding.evidence}"
    if rest := findings[_EVIDENCE_LINES:]:
        yield f"likewise {listing([finding.view or 'GT' for finding in rest])}"


def _ceiling_lines(ceiling: Ceiling) -> Iterator[str]:
    yield ""
    yield f"GT ceiling over {len(ceiling.objects):,} objects, under {ceiling.signature}"
    if ceiling.failed:
        yield from (f"not scored, because of {name}: {cause}" for name, cause in ceiling.failed.items())
        return
    metrics = published_metrics(ceiling.published)
    yield f"{'':18}{'views':>7}" + "".join(f"{find_metric(metric).heading:>9}" for metric in metrics)
    for group, theirs in ceiling.published.items():
        ours = ceiling.ours[group]
        yield f"{group:7}{'ours':11}{ours.n_views:7,}{_cells(metrics, ours.means)}"
        yield f"{'':7}{'published':11}{theirs.n_views:7,}{_cells(metrics, theirs.means)}"
        if ours.n_views == theirs.n_views:
            gaps = {
                metric: value - theirs.means[metric] for metric, value in ours.means.items() if metric in theirs.means
            }
            yield f"{'':7}{'difference':18}{_cells(metrics, gaps, sign='+')}"
    if any(ceiling.ours[group].n_views != theirs.n_views for group, theirs in ceiling.published.items()):
        yield "Where the view counts differ, these are not the published views, and the figures need not agree."


def _cells(metrics: Sequence[str], means: dict[str, float], sign: str = "") -> str:
    digits = {metric: find_metric(metric).digits for metric in metrics}
    return "".join(f"{means[name]:{sign}9.{digits[name]}f}" if name in means else f"{'-':>9}" for name in metrics)
