"""The instruction-set extensions that generated code may use, and how a running program detects each."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Feature:
    """`word` indexes the capability words that `runtime/c/cpu.c` reads. `needs` follows LLVM's implications."""

    word: int
    bit: int
    needs: tuple[str, ...] = ()


_LEAF1_ECX, _LEAF1_EDX, _LEAF7_EBX, _LEAF7_ECX, _LEAF7_EDX, _LEAF7_1_EAX, _LEAF7_1_EDX, _EXTENDED_ECX = range(8)
_HWCAP, _HWCAP2 = range(2)

# In both tables a feature comes after those that it needs.
X86_64_FEATURES = {
    "sse2": Feature(_LEAF1_EDX, 26),
    "sse3": Feature(_LEAF1_ECX, 0, ("sse2",)),
    "ssse3": Feature(_LEAF1_ECX, 9, ("sse3",)),
    "sse4.1": Feature(_LEAF1_ECX, 19, ("ssse3",)),
    "sse4.2": Feature(_LEAF1_ECX, 20, ("sse4.1",)),
    "sse4a": Feature(_EXTENDED_ECX, 6, ("sse3",)),
    "popcnt": Feature(_LEAF1_ECX, 23),
    "movbe": Feature(_LEAF1_ECX, 22),
    "lzcnt": Feature(_EXTENDED_ECX, 5),
    "bmi": Feature(_LEAF7_EBX, 3),
    "bmi2": Feature(_LEAF7_EBX, 8),
    "gfni": Feature(_LEAF7_ECX, 8, ("sse2",)),
    "avx": Feature(_LEAF1_ECX, 28, ("sse4.2",)),
    "f16c": Feature(_LEAF1_ECX, 29, ("avx",)),
    "fma": Feature(_LEAF1_ECX, 12, ("avx",)),
    "avx2": Feature(_LEAF7_EBX, 5, ("avx",)),
    "avxvnni": Feature(_LEAF7_1_EAX, 4, ("avx2",)),
    "avxifma": Feature(_LEAF7_1_EAX, 23, ("avx2",)),
    "avxvnniint8": Feature(_LEAF7_1_EDX, 4, ("avx2",)),
    "avxneconvert": Feature(_LEAF7_1_EDX, 5, ("avx2",)),
    "avxvnniint16": Feature(_LEAF7_1_EDX, 10, ("avx2",)),
    "avx512f": Feature(_LEAF7_EBX, 16, ("avx2", "fma", "f16c")),
    "avx512dq": Feature(_LEAF7_EBX, 17, ("avx512f",)),
    "avx512ifma": Feature(_LEAF7_EBX, 21, ("avx512f",)),
    "avx512cd": Feature(_LEAF7_EBX, 28, ("avx512f",)),
    "avx512bw": Feature(_LEAF7_EBX, 30, ("avx512f",)),
    "avx512vl": Feature(_LEAF7_EBX, 31, ("avx512f",)),
    "avx512vbmi": Feature(_LEAF7_ECX, 1, ("avx512bw",)),
    "avx512vbmi2": Feature(_LEAF7_ECX, 6, ("avx512bw",)),
    "avx512vnni": Feature(_LEAF7_ECX, 11, ("avx512f",)),
    "avx512bitalg": Feature(_LEAF7_ECX, 12, ("avx512bw",)),
    "avx512vpopcntdq": Feature(_LEAF7_ECX, 14, ("avx512f",)),
    "avx512bf16": Feature(_LEAF7_1_EAX, 5, ("avx512bw",)),
    "avx512fp16": Feature(_LEAF7_EDX, 23, ("avx512bw",)),
}

AARCH64_FEATURES = {
    "neon": Feature(_HWCAP, 1),
    "fullfp16": Feature(_HWCAP, 10, ("neon",)),
    "rdm": Feature(_HWCAP, 12, ("neon",)),
    "complxnum": Feature(_HWCAP, 14, ("neon",)),
    "sha3": Feature(_HWCAP, 17, ("neon",)),
    "dotprod": Feature(_HWCAP, 20, ("neon",)),
    "fp16fml": Feature(_HWCAP, 23, ("fullfp16",)),
    "i8mm": Feature(_HWCAP2, 13, ("neon",)),
    "bf16": Feature(_HWCAP2, 14, ("neon",)),
}

WASM32_FEATURES = {"simd128": Feature(0, 0)}

# LLVM would use these on its own where a CPU has them. Nothing checks for them at load, so they stay off.
X86_64_UNUSED = (
    "fma4",
    "xop",
    "tbm",
    "avx10.1",
    "avx10.2",
    "egpr",
    "push2pop2",
    "ppx",
    "ndd",
    "ccmp",
    "nf",
    "cf",
    "zu",
)
AARCH64_UNUSED = ("sve", "sme", "mops", "cssc", "fptoint", "faminmax", "pauth")
WASM32_UNUSED = ("relaxed-simd", "fp16", "atomics", "tail-call", "wide-arithmetic")
