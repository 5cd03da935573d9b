"""The machine that generated code is for."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.targets.idle_features import changes_nothing
from tensorkiln.targets.platforms import Platform, find_platform, is_host
from tensorkiln.targets.zig import ToolError, run_zig


@dataclass(frozen=True)
class Target:
    """`features` is in LLVM's spelling. The other figures are all that the kernel generator knows of a machine."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    has_f16_conversion: bool
    l1_bytes: int
    l2_bytes: int
    # Whether its products' panels also serve CPUs with vectors of another size, in the same library.
    shares_panels: bool = field(default=False, kw_only=True)

    @cached_property
    def enabled_features(self) -> tuple[str, ...]:
        return tuple(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    @property
    def has_bf16_conversion(self) -> bool:
        return not {"avx512bf16", "bf16"}.isdisjoint(self.enabled_features)

    @property
    def format_features(self) -> tuple[str, ...]:
        """Those by which a product's format is chosen."""
        return self.enabled_features


@dataclass(frozen=True)
class _StandIn(Target):
    other: Target

    @property
    def format_features(self) -> tuple[str, ...]:
        return self.other.enabled_features


def stand_in_for(target: Target) -> Target:
    """This machine, with another's tiles and formats. Those that it lacks take their portable steps."""
    host = resolve_target()
    if target.triple == host.triple and set(target.enabled_features) <= set(host.enabled_features):
        return target
    sizes = (target.vector_bytes, target.vector_registers, host.has_fma, host.has_f16_conversion)
    return _StandIn(host.triple, host.cpu, host.features, *sizes, target.l1_bytes, target.l2_bytes, target)


# One core's L1 data cache and L2, in KiB. They go by the CPU's name, so that equal flags give equal code anywhere.
_CACHE_SIZES = (
    (r"x86-64-v3|znver[123]", 32, 512),
    (r"x86-64-v4|skylake-avx512|skx|cascadelake|cooperlake|znver4", 32, 1024),
    (r"icelake-client|rocketlake", 48, 512),
    (r"znver\d+|icelake-server|(tiger|alder)lake", 48, 1024),
    (r".*rapids.*|(raptor|meteor|arrow|lunar|panther|nova)lake.*", 48, 2048),
    (r"neoverse-.*|grace|ampere.*|cortex-x.*", 64, 1024),
    (r"apple-.*", 128, 2048),
    (r".*", 32, 256),
)


@lru_cache(maxsize=256)
def resolve_target(triple: str | None = None, cpu: str = "host", features: str = "") -> Target:
    """For one CPU. Checks the target flags, and fills in what they leave open. A result's own fields resolve to it."""
    platform = find_platform(triple)
    cpu, enabled = _resolve_cpu(platform, cpu.strip().lower())
    for change in features.lower().replace(",", " ").split():
        enabled = _apply_change(platform, enabled, change)
    has_avx512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= enabled
    l1_kib, l2_kib = next(sizes for pattern, *sizes in _CACHE_SIZES if re.fullmatch(pattern, cpu))
    names = (*platform.features, *platform.unused_features)
    return Target(
        triple=platform.triple,
        cpu=cpu,
        features=",".join(("+" if name in enabled else "-") + name for name in names),
        vector_bytes=64 if has_avx512 else 32 if "avx" in enabled else 16,
        vector_registers=32 if has_avx512 or "neon" in enabled else 16,
        has_fma=not enabled.isdisjoint({"fma", "neon"}),
        has_f16_conversion=not enabled.isdisjoint({"f16c", "neon"}),
        l1_bytes=l1_kib * 1024,
        l2_bytes=l2_kib * 1024,
    )


def _resolve_cpu(platform: Platform, cpu: str) -> tuple[str, frozenset[str]]:
    if cpu in ("host", "native") and is_host(platform):
        from llvmlite import binding

        cpu = binding.get_host_cpu_name()
        if platform.architecture == "x86_64":
            # A hypervisor may hide features that the CPU's name implies.
            present = (name for name, is_present in binding.get_host_cpu_features().items() if is_present)
            return platform.baseline_cpu if cpu == "generic" else cpu, _usable(platform, present)
    if cpu in ("host", "native", "generic", "baseline", ""):
        cpu = platform.baseline_cpu
    return cpu, _features_of_cpu(platform, cpu)


@lru_cache(maxsize=256)
def _features_of_cpu(platform: Platform, cpu: str) -> frozenset[str]:
    """Asks Clang, which has LLVM's table of CPUs and, unlike llvmlite, survives a name that is not in it."""
    option = "-march" if platform.architecture == "x86_64" else "-mcpu"
    clang = ("clang", "-target", platform.triple, "-S", "-emit-llvm", "-o", "-", "-x", "c", "-")
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", cpu) and cpu != "help":
        try:
            module = run_zig(*clang, f"{option}={cpu}", source="void probe(void) {}")
        except ToolError as error:
            if cpu not in str(error):
                raise
        else:
            return _usable(platform, re.findall(r'[",]\+([\w.-]+)', module))
    raise UnsupportedError(
        "unknown-cpu",
        f"'{cpu}' is not a CPU of the target {platform.triple}",
        help=f"use 'host', 'portable', 'generic' or LLVM's CPU names, such as {', '.join(platform.example_cpus)}",
    )


def _usable(platform: Platform, present: Iterable[str]) -> frozenset[str]:
    """Those of the present features that we use, and whose prerequisites are present too."""
    names = set(present)
    usable = {next(iter(platform.features))}
    for name, feature in platform.features.items():
        if name in names and usable.issuperset(feature.needs):
            usable.add(name)
    return frozenset(usable)


def _apply_change(platform: Platform, enabled: frozenset[str], change: str) -> frozenset[str]:
    removes, name = change.startswith("-"), change[1:] if change[0] in "+-" else change
    if changes_nothing(platform, name, removes=removes):
        return enabled
    if name not in platform.features:
        nearest = difflib.get_close_matches(name, platform.features, n=1)
        raise UnsupportedError(
            "unknown-feature",
            f"'{name}' is not a feature that can be chosen for the target {platform.triple}",
            help=f"did you mean '{nearest[0]}'?" if nearest else "the features are " + ", ".join(platform.features),
        )
    if not removes:
        for needed in platform.features[name].needs:
            enabled = _apply_change(platform, enabled, needed)
        return enabled | {name}
    if name == next(iter(platform.features)):
        raise InvalidError("required-feature", f"'{name}' cannot be removed: the target {platform.triple} requires it")
    return _usable(platform, enabled - {name})
