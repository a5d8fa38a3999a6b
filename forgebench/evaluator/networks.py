"""The networks that metrics have asked for on one device."""

from pkgutil import resolve_name
from typing import Any

import torch

from forgebench.evaluator.device import is_gpu, wants_plain_torch
from forgebench.evaluator.inputs.cache import Cache
from forgebench.evaluator.provenance import code_version
from forgebench.metrics.declaration import Pretrained
from forgebench.protocols.protocol import Protocol


class Network:
    digests: dict[str, str]  # name → sha256 of its tensors
    large = False  # its features for several views at once would not fit a small machine's memory


class Networks:
    """Each network is loaded on first use and then kept."""

    def __init__(self, device: torch.device | str) -> None:
        self.device = torch.device(device)
        self._loaded: dict[tuple[Pretrained, str], Network] = {}
        # A GPU's precision is not a CPU's, so neither is given the other's embeddings.
        hardware = (torch.cuda.get_device_name(self.device), wants_plain_torch()) if is_gpu(device) else "cpu"
        self.embedding_cache = Cache.named("embeddings", 1 / 16, f"{code_version()} {hardware}")

    def of(self, declared: Pretrained, protocol: Protocol) -> Any:
        variant = getattr(protocol, declared.option)
        if (declared, variant) not in self._loaded:
            self._loaded[declared, variant] = resolve_name(declared.build)(variant, self.device)
        return self._loaded[declared, variant]

    def has_large(self, protocol: Protocol) -> bool:
        """Say whether the protocol names a large network among those that are loaded."""
        loaded = self._loaded.items()
        return any(net.large and getattr(protocol, declared.option) == variant for (declared, variant), net in loaded)

    def digests(self, protocol: Protocol) -> dict[str, str]:
        """Load the networks of the protocol's metrics, and name their weights."""
        metrics = map(protocol.metric, protocol.metrics)
        networks = [self.of(metric.network, protocol) for metric in metrics if metric.network]
        return {name: digest for network in networks for name, digest in network.digests.items()}
