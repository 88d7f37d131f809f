"""What this machine can run. Where that is less than the fastest, it is said once, with the cause."""

import re
from functools import cache
from importlib.util import find_spec
from subprocess import CalledProcessError

import torch

from tabaug.messages import warn

OLDEST_NVIDIA = (7, 5)  # Turing, as in the T4
RECENT_AMD = r"gfx(90a|9[45]\w|1[12]\w\w)"
_chosen: dict[tuple[str, int | None], str] = {}


def automatic(kind: str, index: int | None = None) -> str:
    """The back end that "auto" means on a device of that kind."""
    if (kind, index) not in _chosen:
        fast = {"cpu": "native", "cuda": "triton"}.get(kind, "reference")
        lack = _native_lacks() if fast == "native" else fast == "triton" and _triton_lacks(index)
        _chosen[kind, index] = "reference" if lack else fast
        if lack:
            warn(f"{lack}, so the ops run their reference in plain PyTorch, which is slower.")
    return _chosen[kind, index]


# torch.compile then calls it, and does not trace it. Its decorator would import the compiler.
automatic._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _native_lacks() -> str | None:
    if find_spec("tabaug._C.portable"):
        return None
    return "tabaug was installed without its C++ kernels, which need GCC or Clang"


def _triton_lacks(index: int | None) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    if not torch.cuda.is_available():  # The device is only named, as for a fake tensor.
        return None
    if torch.version.hip:
        is_supported = is_recent_amd(index)
    else:
        is_supported = torch.cuda.get_device_capability(index) >= OLDEST_NVIDIA
    if not is_supported:
        return f"Triton does not support the {torch.cuda.get_device_name(index)}"
    try:
        _start_triton()
    except (RuntimeError, OSError, AssertionError, CalledProcessError) as error:
        return f"Triton cannot start ({str(error).splitlines()[0]})"
    return None


def _start_triton() -> None:
    """It builds a module as it starts, which takes a C compiler and Python's headers."""
    from triton.runtime import driver

    driver.active.get_current_target()


def has_usable_gpu() -> bool:
    """Whether there is a GPU for which this build of torch has kernels."""
    return torch.cuda.is_available() and _torch_supports_gpu()


@cache
def _torch_supports_gpu() -> bool:
    built = torch.cuda.get_arch_list()
    if torch.version.hip:  # Its names may stand for families of cards, so they rule out none.
        return True
    major, minor = torch.cuda.get_device_capability()
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built)):
        # A binary runs on later cards of its generation, and PTX on all later ones.
        if divmod(int(number), 10) <= (major, minor) and (
            kind != "sm" or int(number) // 10 == major
        ):
            return True
    if built:
        warn(
            f"This build of torch has no kernels for the {torch.cuda.get_device_name()} "
            f"(sm_{major}{minor}), only for {', '.join(built)}, so the CPU is used. A build for an "
            "older version of CUDA may have them."
        )
    return not built


def is_recent_amd(index: int | None) -> bool:
    """Whether it is of the cards that Triton supports, which all multiply in bf16."""
    return bool(re.match(RECENT_AMD, torch.cuda.get_device_properties(index).gcnArchName))
