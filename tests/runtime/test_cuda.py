import dataclasses
import re

import pytest
import torch

from bidaf.errors import UserError
from bidaf.runtime import cuda
from bidaf.runtime.device import resolve_device
from tests.helpers import ROOT

T4 = cuda.CudaEnvironment(
    torch_cuda=(13, 2),
    driver_cuda=(13, 0),
    is_available=True,
    architectures=("sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"),
    gpu_name="Tesla T4",
    capability=(7, 5),
)
UNAVAILABLE = dataclasses.replace(T4, is_available=False)


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (10, 0), (12, 1)])
def test_find_cuda_error_with_supported_gpu_returns_none(capability):
    assert cuda.find_cuda_error(dataclasses.replace(T4, capability=capability)) is None


def test_find_cuda_error_with_old_gpu_names_both_capabilities():
    error = cuda.find_cuda_error(dataclasses.replace(T4, gpu_name="V100", capability=(7, 0)))
    assert error == "The V100 has compute capability 7.0, and torch needs 7.5 or later."


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"torch_cuda": None}, "built without CUDA"),
        ({"driver_cuda": None}, "No NVIDIA driver"),
        ({"driver_cuda": (12, 4)}, r"supports CUDA 12\.4.*Install driver 580 or later"),
        ({"torch_cuda": (14, 0)}, "needs CUDA 14. Install a later driver"),
        ({"visible_devices": ""}, "CUDA_VISIBLE_DEVICES='' hides"),
        ({"visible_devices": "-1,0"}, "CUDA_VISIBLE_DEVICES='-1,0' hides"),
        ({"visible_devices": "GPU-1f", "torch_warning": "Error 802"}, "no GPU. Error 802"),
    ],
)
def test_find_cuda_error_without_available_cuda_names_the_cause(changes, expected):
    assert re.search(expected, cuda.find_cuda_error(dataclasses.replace(UNAVAILABLE, **changes)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine with no usable GPU")
def test_resolve_device_without_gpu_raises_with_the_cause():
    cause = cuda.find_cuda_error(cuda.read_cuda_environment())
    with pytest.raises(UserError, match=f"no device gpu.*{re.escape(cause)}"):
        resolve_device("gpu")


@pytest.mark.gpu
def test_check_gpu_with_usable_gpu_returns_its_memory():
    assert cuda.check_gpu() == torch.cuda.get_device_properties(0).total_memory


@pytest.mark.skipif(not torch.version.cuda, reason="requires a CUDA build of torch")
def test_cluster_page_states_the_requirements_of_the_installed_torch():
    environment = dataclasses.replace(cuda.read_cuda_environment(), driver_cuda=(1, 0))
    errors = [cuda.find_cuda_error(dataclasses.replace(environment, is_available=False))]
    architectures = tuple(torch._C._cuda_getArchFlags().split())
    old_gpu = dataclasses.replace(T4, architectures=architectures, capability=(1, 0))
    errors.append(cuda.find_cuda_error(old_gpu))
    driver, capability = re.findall(r"([\d.]+) or later", " ".join(errors))
    page = (ROOT / "docs/cluster.md").read_text()
    assert f"driver {driver}" in page and f"compute capability {capability}" in page
