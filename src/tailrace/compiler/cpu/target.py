"""What the code generator needs to know about each instruction set, as data."""

import os
import platform
from dataclasses import dataclass
from functools import cache

from tailrace.core.dtypes import DType
from tailrace.core.errors import BadSetting, InvalidArgumentError, listing


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str  # LLVM's name for the oldest processor with these instructions
    needs: tuple[str, ...]  # LLVM's names for the features that the host must have
    vector_bytes: int
    registers: int
    has_masks: bool  # Whether a masked load or store costs no more than a whole one.
    cache_bytes: int  # A core's L2, as is typical of these processors.
    has_spare_adders: bool = False  # Whether it can start two additions beside two multiply-adds.
    has_pair_products: bool = True  # Whether an instruction gives each lane two products of int16: pmaddwd.
    has_byte_products: bool = False  # Whether one adds those two, or four of bytes, to each lane: VNNI.
    has_bfloat16_products: bool = False  # Whether one adds two products of bfloat16, as quickly as one.

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.needs

    @property
    def converts_float16(self) -> bool:
        return self.architecture == "aarch64" or "f16c" in self.needs

    @property
    def gains_by_rounding(self) -> bool:
        """Whether it has the int16 products of precision="fast". A strip needs a lane for each row."""
        return self.has_pair_products and self.vector_bytes >= 32

    @property
    def features(self) -> str:
        """For LLVM, what the code may use beyond the instructions of `cpu`."""
        names = [name for name in self.needs if name in ("avx512vnni", "avxvnni", "avx512bf16")]
        if any("vnni" in name for name in names):
            names.append("fast-dpwssd")  # Else LLVM splits vpdpwssd.
        return ",".join(f"+{name}" for name in names)

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.size, 4)


_V3 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_VNNI = (*_V4, "avx512vnni")
# The last two are not used, but no other processor has both.
_ZEN5 = (*_VNNI, "avx512bf16", "sse4a", "avx512vp2intersect")

# The best of each architecture comes first.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "zen5",
            "x86_64",
            "x86-64-v4",
            _ZEN5,
            64,
            32,
            True,
            1 << 20,
            has_spare_adders=True,
            has_byte_products=True,
            has_bfloat16_products=True,
        ),
        Target("avx512vnni", "x86_64", "x86-64-v4", _VNNI, 64, 32, True, 1 << 20, has_byte_products=True),
        Target("avx512", "x86_64", "x86-64-v4", _V4, 64, 32, True, 1 << 20),
        Target(
            "avxvnni",
            "x86_64",
            "x86-64-v3",
            (*_V3, "avxvnni"),
            32,
            16,
            False,
            1 << 20,
            has_byte_products=True,
        ),
        Target("avx2", "x86_64", "x86-64-v3", _V3, 32, 16, False, 512 << 10),
        Target("sse2", "x86_64", "x86-64", (), 16, 16, False, 256 << 10),
        Target("neon", "aarch64", "generic", (), 16, 32, False, 1 << 20, has_pair_products=False),
    )
}


def host_architecture() -> str | None:
    """None where there is no back end, and everything is interpreted."""
    machine = {"arm64": "aarch64", "amd64": "x86_64"}.get(platform.machine(), platform.machine())
    return machine if os.name == "posix" and machine in ("x86_64", "aarch64") else None


@cache
def host_targets() -> dict[str, Target]:
    """The targets whose code runs here."""
    from tailrace.compiler.llvm.jit import host_features

    features = host_features() if host_architecture() == "x86_64" else {}
    return {
        name: target
        for name, target in TARGETS.items()
        if target.architecture == host_architecture() and all(features.get(need) for need in target.needs)
    }


def host_target() -> Target:
    """The best one, unless TAILRACE_CPU names another."""
    available = host_targets()
    name = os.environ.get("TAILRACE_CPU") or next(iter(available))
    if name not in available:
        raise InvalidArgumentError(
            f"TAILRACE_CPU is {name!r}, which this processor cannot run",
            fix=f"use one of {listing(available)}",
        ).also(BadSetting)
    return available[name]
