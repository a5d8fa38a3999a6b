"""Score one drawn atlas under many protocols. 2^k of them make far fewer distinct pairs, and each is scored once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.appearance.pairs import prediction_image
from forgebench.evaluator.appearance.reference import ImagePair, Reference
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render.drawing import ReferenceImages
from forgebench.metrics.declaration import IMAGE_OPTIONS
from forgebench.protocols.protocol import Protocol

_FEATURES_KEPT = 3  # as many references as the mesh choices make; on a GPU each takes hundreds of MB


class Question(NamedTuple):
    metric: str
    protocol: Protocol


class AtlasScorer:
    """Keeps an atlas's distinct references for all the predictions that are drawn on it."""

    def __init__(self, networks: Networks, references: ReferenceImages) -> None:
        self.references, self._networks = references, networks
        self._by_rules: dict[Hashable, Reference] = {}

    def score(self, render: Tensor, questions: Sequence[Question]) -> dict[Question, list[float]]:
        """Answer each question with a value for each tile."""
        by_prediction = defaultdict(list)
        for question in questions:
            by_prediction[_prediction_rules(question.protocol)].append(question)
        found = {}
        for alike in by_prediction.values():
            image = prediction_image(render, self.references.photo, alike[0].protocol)
            scored: dict[Hashable, Tensor] = {}
            for question in alike:
                protocol, metric = question.protocol, question.protocol.metric(question.metric)
                reference = self._reference(protocol)
                own = [getattr(protocol, option) for option in metric.options if option not in IMAGE_OPTIONS]
                if (key := (metric.name, reference, *own)) not in scored:
                    scored[key] = metric.compute(ImagePair(image, render, protocol, reference)).double()
                    self._bound_features()
                found[question] = scored[key]
        return dict(zip(found, torch.stack(list(found.values())).tolist(), strict=True))

    def _reference(self, protocol: Protocol) -> Reference:
        atlas, photo, gt_render = self.references.atlas, self.references.photo, self.references.gt_render
        rules: Hashable = protocol.alpha, protocol.ref_background, protocol.ref_quantise
        if gt_render is not None:
            rules = _prediction_rules(replace(protocol, pred_background=protocol.ref_background))
        if rules not in self._by_rules:
            # None of the audit's metrics uses embeddings, so nothing flushes this queue.
            self._by_rules[rules] = Reference(self._networks, EmbeddingQueue(), protocol, atlas, photo, gt_render)
        return self._by_rules[rules]

    def _bound_features(self) -> None:
        if sum(len(reference.features) for reference in self._by_rules.values()) > _FEATURES_KEPT:
            for reference in self._by_rules.values():
                reference.features.clear()


def _prediction_rules(protocol: Protocol) -> tuple[Hashable, ...]:
    return protocol.masked, protocol.pred_background, protocol.clamp, protocol.quantise
