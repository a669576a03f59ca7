"""A plugin that makes declared GPUs pass their check, except those in FAULTY_GPUS."""

import os

from bidaf.errors import UserError
from bidaf.runtime import cuda


def check_declared_gpu():
    if os.environ["CUDA_VISIBLE_DEVICES"] in os.environ.get("FAULTY_GPUS", "").split(","):
        raise UserError("It is declared faulty.")
    return 80 * 10**9


cuda.check_gpu = check_declared_gpu
