"""Selects the training batch of each step, as a pure function of the seed and the step."""

import functools
import math

import numpy as np

from bidaf.data.collation import round_up_to_padded_length
from bidaf.data.split import TokenizedSplit
from bidaf.data.windows import Windows, crop_windows, make_bucketed_batches, make_training_windows
from bidaf.errors import UserError
from bidaf.train.settings import TrialSettings

TRAIN_EVAL_SAMPLE_SIZE = 1500  # The number of training questions that `train_nll` is measured on.
_SHUFFLE_STREAM, _CROP_STREAM = 1, 2  # Part of each seed, to make the two RNG streams independent.


class TrainingBatchSampler:
    """Shuffles, buckets and crops the training windows of a trial of `epochs` epochs."""

    def __init__(self, split: TokenizedSplit, settings: TrialSettings, epochs: float) -> None:
        self._split, self._settings = split, settings.train
        # All trials share this order, so a smaller train.fraction is a subset of a larger one.
        order = np.random.default_rng(0).permutation(len(split))
        questions = order[: math.ceil(settings.train.fraction * len(split))]
        if max_context := settings.train.max_context:
            questions = questions[split.context_length[questions] <= max_context]
        self.windows = make_training_windows(split, np.sort(questions), settings.model.window)
        if not len(self.windows):
            raise UserError(
                f"No training question remains with train.fraction={settings.train.fraction} and "
                f"train.max_context={max_context or 'null'}. Increase either, or use the preset "
                "fast, which splits long contexts into windows."
            )
        questions = questions[np.isin(questions, self.windows.question)]
        self.train_eval_questions = np.sort(questions[:TRAIN_EVAL_SAMPLE_SIZE])
        self.steps_per_epoch = math.ceil(len(self.windows) / settings.train.batch_size)
        self.total_steps = self.epochs_to_steps(epochs)
        self._get_epoch_batches = functools.lru_cache(1)(self._make_epoch_batches)

    def epochs_to_steps(self, epochs: float) -> int:
        """Return the number of steps in `epochs` epochs, rounded, and at least 1."""
        return max(1, round(epochs * self.steps_per_epoch))

    def _make_epoch_batches(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.default_rng([self._settings.seed, _SHUFFLE_STREAM, epoch])
        return make_bucketed_batches(self.windows, self._settings.batch_size, rng)

    def _compute_crop_size(self, step: int) -> int | None:
        """Return the crop size in tokens, which grows geometrically, or None for no cropping."""
        initial_size, final_size = self._settings.crop, self._settings.crop_until
        progress = step / (self._settings.crop_share * self.total_steps)
        if not initial_size or progress >= 1:
            return None
        if not final_size:
            return initial_size
        growth = max(final_size / initial_size, 1) ** progress
        return round_up_to_padded_length(round(initial_size * growth))

    def get_batch(self, step: int) -> Windows:
        """Return the windows to train on at the zero-based `step`."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        batch = self.windows[self._get_epoch_batches(epoch)[batch_index]]
        if not (crop_size := self._compute_crop_size(step)):
            return batch
        rng = np.random.default_rng([self._settings.seed, _CROP_STREAM, step])
        return crop_windows(self._split, batch, crop_size, rng)
