"""The architectures of `torch_networks.py`, which is imported only by a process that exports."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from benchmarks.exports.architecture import WIDTH, Architecture, Port, floats, ids, mask


def _network(name: str, fusions: str | None = None, **ports: Port) -> Architecture:
    def build() -> Any:
        return getattr(import_module("benchmarks.exports.torch_networks"), name)()

    return Architecture(build, ports, fusions=fusions)


_IMAGE = floats(3, "height", "width")

ARCHITECTURES = {
    "packed_lstm": _network("PackedTagger", words=ids(), lengths=Port("lengths", ("batch",))),
    "streaming_gru": _network("StreamingGru", sound=floats("tokens", 12), state=floats(20)),
    "text_reader": _network("TextReader", line=floats(1, 8, "width")),
    "translator": _network("Translator", "bert", sentence=ids("source"), kept=mask("source"), target=ids()),
    "fusable_encoder": _network("FusableEncoder", "bert", words=ids(), kept=mask()),
    "volume_unet": _network("VolumeUnet", volume=floats(1, 4, "height", "width")),
    "diffusion_block": _network(
        "DiffusionBlock", "unet", latents=floats(4, "height", "width"), step=floats(), text=floats("tokens", 24)
    ),
    "super_resolution": _network("SuperResolution", image=_IMAGE),
    "shuffle_unit": _network("ShuffleUnit", image=_IMAGE),
    "grid_detector": _network("GridDetector", image=_IMAGE),
    "routed_experts": _network("RoutedExperts", "bert", states=floats("tokens", WIDTH)),
    "recommender": _network("Recommender", numbers=floats(13), fields=ids(3), history=ids()),
    "keyword_spotter": _network("KeywordSpotter", sound=floats("samples")),
}
