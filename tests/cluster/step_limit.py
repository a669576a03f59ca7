"""A plugin that holds real trials at the step that the file in STEP_LIMIT_PATH has."""

import os
import time
from pathlib import Path

from bidaf.train.trainer import Trainer

_train_step = Trainer.train_step


def train_step_within_limit(trainer):
    path = Path(os.environ["STEP_LIMIT_PATH"])
    if trainer.step < int(path.read_text()):
        _train_step(trainer)
    else:
        path.with_name(f"held-{trainer.step}-{trainer.settings.seed}").touch()
        time.sleep(0.1)


Trainer.train_step = train_step_within_limit
