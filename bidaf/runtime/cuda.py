"""Whether torch can use a GPU, and if not, why. Importing this module does not import torch."""

import ctypes
import os
import re
import warnings
from dataclasses import dataclass

from bidaf.errors import UserError

_MIN_DRIVER_BY_CUDA_MAJOR = {12: 525, 13: 580}

Version = tuple[int, int]


@dataclass(frozen=True)
class CudaEnvironment:
    """What torch was built for, and what this machine has."""

    torch_cuda: Version | None  # None for a build without CUDA.
    driver_cuda: Version | None  # The latest CUDA that the driver supports. None without a driver.
    visible_devices: str | None = None  # CUDA_VISIBLE_DEVICES.
    is_available: bool = False
    torch_warning: str = ""
    architectures: tuple[str, ...] = ()  # Those that torch has code for, such as `sm_75`.
    gpu_name: str = ""
    capability: Version = (0, 0)


def _format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _explain_unavailable_cuda(environment: CudaEnvironment) -> str:
    torch_cuda, driver_cuda = environment.torch_cuda, environment.driver_cuda
    if not torch_cuda:
        return "This torch is built without CUDA."
    if not driver_cuda:
        return "No NVIDIA driver is found. A container needs NVIDIA's runtime to get one."
    if driver_cuda[0] < torch_cuda[0]:
        min_driver = _MIN_DRIVER_BY_CUDA_MAJOR.get(torch_cuda[0])
        driver = f"driver {min_driver} or later" if min_driver else "a later driver"
        return (
            f"The NVIDIA driver supports CUDA {_format_version(driver_cuda)}, and torch needs CUDA "
            f"{torch_cuda[0]}. Install {driver}, or a torch built for CUDA {driver_cuda[0]}."
        )
    if hides_all_gpus(environment.visible_devices):
        return f"CUDA_VISIBLE_DEVICES={environment.visible_devices!r} hides every GPU."
    return f"CUDA finds no GPU. {environment.torch_warning}".strip()


def hides_all_gpus(visible_devices: str | None) -> bool:
    """Return True if this value of CUDA_VISIBLE_DEVICES leaves no GPU visible."""
    # CUDA reads the list up to its first invalid entry.
    return visible_devices is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible_devices)


def find_cuda_error(environment: CudaEnvironment) -> str | None:
    """Return why torch cannot use the GPU of `environment`, or None if no cause is known."""
    if not environment.is_available:
        return _explain_unavailable_cuda(environment)
    numbers = re.findall(r"(?:sm|compute)_(\d+)", " ".join(environment.architectures))
    min_capability = min((divmod(int(number), 10) for number in numbers), default=(0, 0))
    if environment.capability < min_capability:
        return (
            f"The {environment.gpu_name} has compute capability "
            f"{_format_version(environment.capability)}, and torch needs "
            f"{_format_version(min_capability)} or later."
        )
    return None


def _read_driver_cuda_version() -> Version | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return divmod(version.value // 10, 100) if version.value else None  # 12040 is 12.4.


def read_cuda_environment(index: int = 0) -> CudaEnvironment:
    """Return the facts about torch, the driver, and the visible GPU at `index`."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        is_available = torch.cuda.is_available()
        properties = torch.cuda.get_device_properties(index) if is_available else None
    major, minor = (torch.version.cuda or "0.0").split(".")[:2]
    return CudaEnvironment(
        torch_cuda=(int(major), int(minor)) if torch.version.cuda else None,
        driver_cuda=_read_driver_cuda_version(),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        is_available=is_available,
        torch_warning=" ".join(str(warning.message) for warning in caught_warnings),
        architectures=tuple(torch.cuda.get_arch_list()) if is_available else (),
        gpu_name=properties.name if properties else "",
        capability=(properties.major, properties.minor) if properties else (0, 0),
    )


def check_gpu(index: int = 0) -> int:
    """Run a kernel on the visible GPU at `index`, and return its memory in bytes.

    Raises UserError with the cause if torch cannot use it.
    """
    import torch

    try:
        if not (cause := find_cuda_error(read_cuda_environment(index))):
            torch.ones(1, device=f"cuda:{index}").item()
            return int(torch.cuda.get_device_properties(index).total_memory)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
    raise UserError(f"torch {torch.__version__} cannot use a GPU. {cause}")
