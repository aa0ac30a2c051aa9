"""The GPUs and machine types that Vertex AI offers together.

Vertex AI would refuse a wrong pair only as the step starts, after the steps before it were paid for.
"""

import difflib
import re
from collections.abc import Iterable

from regraft.errors import RegraftError

_T4 = "NVIDIA_TESLA_T4"
_N1_CPUS = {
    "standard": (4, 8, 16, 32, 64, 96),
    "highmem": (2, 4, 8, 16, 32, 64, 96),
    "highcpu": (16, 32, 64, 96),
}
_N1_MOST_GB_PER_CPU = 6.5
_GB_PER_CPU = {"n1-standard": 3.75, "n1-highmem": _N1_MOST_GB_PER_CPU, "n1-highcpu": 0.9, "g2-standard": 4}
# The most CPUs that an n1 may have, by its number of T4s.
_T4_MOST_CPUS = {1: 16, 2: 32, 4: 96}


def _n1_types(most_cpus: int) -> list[str]:
    return [f"n1-{kind}-{cpus}" for kind, sizes in _N1_CPUS.items() for cpus in sizes if cpus <= most_cpus]


# The machine types for each GPU and count, from https://cloud.google.com/vertex-ai/docs/training/configure-compute
# T4s are attached to an n1. Every other machine type comes with its GPUs.
_MACHINE_TYPES: dict[str, dict[int, list[str]]] = {
    _T4: {gpus: _n1_types(cpus) for gpus, cpus in _T4_MOST_CPUS.items()},
    "NVIDIA_L4": {
        1: [f"g2-standard-{cpus}" for cpus in (4, 8, 12, 16, 32)],
        **{n: [f"g2-standard-{12 * n}"] for n in (2, 4, 8)},
    },
    "NVIDIA_TESLA_A100": {n: [f"a2-highgpu-{n}g"] for n in (1, 2, 4, 8)} | {16: ["a2-megagpu-16g"]},
    "NVIDIA_A100_80GB": {n: [f"a2-ultragpu-{n}g"] for n in (1, 2, 4, 8)},
    "NVIDIA_H100_80GB": {n: [f"a3-highgpu-{n}g"] for n in (1, 2, 4, 8)},
    "NVIDIA_H100_MEGA_80GB": {8: ["a3-megagpu-8g"]},
    "NVIDIA_H200_141GB": {8: ["a3-ultragpu-8g"]},
    "NVIDIA_RTX_PRO_6000": {n: [f"g4-standard-{48 * n}"] for n in (1, 2, 4, 8)},
}
_BUILT_IN_GPUS = {
    name: (kind, count)
    for kind, by_count in _MACHINE_TYPES.items()
    for count, names in by_count.items()
    for name in names
    if kind != _T4
}
# TensorFlow still lists these GPUs, and fails only at the first convolution.
_DROPPED = "the cuDNN in Regraft's image no longer supports it"
_UNUSABLE = {
    "NVIDIA_TESLA_K80": "Google has retired it",
    **{f"NVIDIA_TESLA_{name}": _DROPPED for name in ("V100", "P100", "P4")},
    "NVIDIA_B200": "this TensorFlow's XLA cannot compile for it",
    "NVIDIA_GB200": "its machines are ARM, and Regraft's image is x86",
}
_UNUSABLE_MACHINES = {"a4-highgpu-8g": "NVIDIA_B200", "a4x-highgpu-4g": "NVIDIA_GB200"}
# Google offers fewer than eight of these only as spot machines.
_EIGHT_OR_SPOT = "NVIDIA_H100_80GB"
_ARM = re.compile(r"(t2a|c4a|n4a|a4x)-.*")
# The CPUs that each x86 series without GPUs comes with.
_PLAIN_CPUS = {
    "e2": (2, 4, 8, 16, 32),
    "n2": (2, 4, 8, 16, 32, 48, 64, 80, 96, 128),
    "n2d": (2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224),
    "n4": (2, 4, 8, 16, 32, 48, 64, 80),
    "c2": (4, 8, 16, 30, 60),
    "c2d": (2, 4, 8, 16, 32, 56, 112),
    "c3": (4, 8, 22, 44, 88, 176),
    "c4": (2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288),
}
_PLAIN_TYPES = [
    *_n1_types(max(_N1_CPUS["standard"])),
    *(
        f"{series}-{kind}-{cpus}"
        for series, sizes in _PLAIN_CPUS.items()
        for kind in _N1_CPUS
        for cpus in sizes
    ),
    *("m1-ultramem-40", "m1-ultramem-80", "m1-ultramem-160", "m1-megamem-96"),
]


def comes_singly(accelerator: str, spot: bool) -> bool:
    """Tells whether a step can have just one of these."""
    return 1 in _MACHINE_TYPES.get(accelerator, [1]) and (spot or accelerator != _EIGHT_OR_SPOT)


def refuse_unless_spot(step: str, accelerator: str, gpus: int | None) -> None:
    if accelerator == _EIGHT_OR_SPOT and (gpus or 0) < 8:
        raise RegraftError(
            f"Google offers {gpus} x {accelerator} only on spot machines. "
            f"Under cloud.steps.{step}, set spot: true or gpus: 8."
        )


def _refuse_unknown_machine(step: str, machine_type: str) -> None:
    if _ARM.fullmatch(machine_type):
        raise RegraftError(
            f"{machine_type} is an ARM machine, and Regraft's image is x86. "
            f"Set cloud.steps.{step}.machine_type to one like n2-standard-8."
        )
    if machine_type not in _PLAIN_TYPES:
        near = difflib.get_close_matches(machine_type, [*_PLAIN_TYPES, *_BUILT_IN_GPUS], n=1)
        raise RegraftError(
            f"Regraft knows no machine type {machine_type}. "
            f"Set cloud.steps.{step}.machine_type to one like {near[0] if near else 'n2-standard-8'}."
        )


def gpus_of(
    step: str, machine_type: str | None, accelerator: str, gpus: int | None
) -> tuple[str, int | None]:
    """Returns the GPUs' type and count. A machine type that comes with GPUs decides both.

    `machine_type` and `gpus` are None unless the user named them.
    """
    if machine_type and machine_type in _BUILT_IN_GPUS:
        return _BUILT_IN_GPUS[machine_type]
    refuse_unusable(step, _UNUSABLE_MACHINES.get(machine_type or "", accelerator))
    if accelerator == "none":
        if machine_type:
            _refuse_unknown_machine(step, machine_type)
        return accelerator, None
    _refuse_unknown(step, accelerator)
    by_count = _MACHINE_TYPES[accelerator]
    gpus = gpus or min(by_count)
    if gpus not in by_count:
        others = [kind for kind, counts in _MACHINE_TYPES.items() if gpus in counts]
        instead = f", or take {gpus} x {others[0]}" if others else ""
        raise RegraftError(
            f"Vertex AI has no {gpus} x {accelerator}. "
            f"Set cloud.steps.{step}.gpus to {_either(by_count)}{instead}."
        )
    if machine_type and machine_type not in by_count[gpus]:
        if counts := [count for count, names in _MACHINE_TYPES[_T4].items() if machine_type in names]:
            instead = f"That machine takes {_either(counts)} x {_T4}."
        else:
            instead = "For a machine without GPUs, set accelerator: none."
        raise RegraftError(
            f"Vertex AI has no {gpus} x {accelerator} on {machine_type}. {instead}\n"
            f"For those GPUs, set cloud.steps.{step}.machine_type to {_either(by_count[gpus])}."
        )
    return accelerator, gpus


def refuse_unusable(step: str, accelerator: str) -> None:
    """Refuses a GPU that Regraft's image cannot use, on any platform."""
    if reason := _UNUSABLE.get(accelerator):
        raise RegraftError(
            f"{step} cannot run on {accelerator}: {reason}. "
            f"Set the accelerator to {_T4}, NVIDIA_L4 or NVIDIA_TESLA_A100."
        )


def _refuse_unknown(step: str, accelerator: str) -> None:
    if accelerator not in _MACHINE_TYPES:
        models = difflib.get_close_matches(_model(accelerator), list(map(_model, _MACHINE_TYPES)), n=1)
        near = [kind for kind in _MACHINE_TYPES if _model(kind) in models]
        hint = f" Did you mean {_either(near)}?" if near else ""
        raise RegraftError(
            f"Vertex AI has no accelerator {accelerator} for {step}.{hint}\n"
            f"Choose {_either([*_MACHINE_TYPES, 'none'])}."
        )


def _model(accelerator: str) -> str:
    """Leaves out what most names share, which would make them all look alike."""
    return re.sub(r"NVIDIA_|TESLA_|_\d+GB", "", accelerator)


def refuse_oversized(
    step: str, accelerator: str, gpus: int | None, cpus: int | None, memory_gb: int | None
) -> None:
    """Refuses CPUs or memory from which Vertex AI would pick an n1 that is too large for its T4s."""
    if accelerator != _T4 or not gpus:
        return
    needed = max(cpus or 0, (memory_gb or 0) / _N1_MOST_GB_PER_CPU)
    if needed > (most := _T4_MOST_CPUS[gpus]):
        enough = min(count for count, limit in _T4_MOST_CPUS.items() if limit >= needed)
        raise RegraftError(
            f"Vertex AI gives {gpus} x {_T4} at most {most} CPUs and {most * _N1_MOST_GB_PER_CPU:.0f} GB. "
            f"Under cloud.steps.{step}, ask for no more than that, or set gpus: {enough}."
        )


def fitting(accelerator: str, gpus: int | None, cpus: int) -> str:
    """Returns a machine type for these GPUs, with at least that many CPUs where there is one."""
    names = _MACHINE_TYPES[accelerator][gpus] if gpus else _n1_types(max(_N1_CPUS["standard"]))
    sizes = {int(name.rpartition("-")[2]): name for name in names if "-standard-" in name}
    if not sizes:
        return names[0]
    return sizes[min((size for size in sizes if size >= cpus), default=max(sizes))]


def size_of(machine_type: str) -> tuple[int | None, float | None]:
    """Returns a machine type's CPUs and gigabytes of memory, where its name tells them."""
    kind, _, cpus = machine_type.rpartition("-")
    if not cpus.isdecimal():
        return None, None
    return int(cpus), int(cpus) * _GB_PER_CPU[kind] if kind in _GB_PER_CPU else None


def _either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
