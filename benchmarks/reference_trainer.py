"""The benchmark baseline: the reference model with a conventional float32 training loop."""

from collections.abc import Mapping

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks.reference_model import ReferenceBiDAF, ReferenceCollator, compute_loss
from bidaf.data.split import TokenizedSplit
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.inference.metrics import QuestionScores
from bidaf.storage.assets import Asset
from bidaf.train.batch_sampler import TrainingBatchSampler
from bidaf.train.settings import TrialSettings


class ReferenceTrainer:
    """Trains `ReferenceBiDAF` on shuffled batches, or with `bucketed` on those of `Trainer`."""

    def __init__(
        self,
        settings: TrialSettings,
        assets: Mapping[str, Asset],
        device: torch.device,
        *,
        bucketed: bool = False,
    ) -> None:
        torch.manual_seed(0)
        self.settings, self.device, self._bucketed = settings, device, bucketed
        self.model = ReferenceBiDAF(
            settings.model, EmbeddingResources.from_assets(dict(assets))
        ).to(device)
        self._train_collator, self._dev_collator = (
            ReferenceCollator(self.model, TokenizedSplit(assets[name]), device)
            for name in ("train", "dev")
        )
        self.batch_sampler = TrainingBatchSampler(self._train_collator.split, settings, 1)
        self._order = np.random.default_rng(0).permutation(self.batch_sampler.windows.question)
        self._parameters = [p for p in self.model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.Adadelta(self._parameters, settings.train.learning_rate)
        # The EMA excludes the frozen vectors, which would dominate the cost of a step.
        self._trainable_parameters = torch.nn.ParameterList(self._parameters)
        self._ema = AveragedModel(
            self._trainable_parameters, multi_avg_fn=get_ema_multi_avg_fn(0.999)
        )
        self.step = self.example_count = 0

    def train_step(self) -> None:
        """Run one optimizer step on the next batch."""
        batch_size, step = (
            self.settings.train.batch_size,
            self.step % self.batch_sampler.steps_per_epoch,
        )
        questions = (
            self.batch_sampler.get_batch(step).question
            if self._bucketed
            else self._order[step * batch_size :][:batch_size]
        )
        spans = torch.tensor(self._train_collator.split.spans[questions], device=self.device).long()
        self._optimizer.zero_grad()
        compute_loss(self.model(*self._train_collator(questions)), spans).backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, self.settings.train.clip)
        self._optimizer.step()
        self._ema.update_parameters(self._trainable_parameters)
        self.step, self.example_count = self.step + 1, self.example_count + len(questions)

    @torch.no_grad()
    def score_dev(self) -> dict[str, float]:
        """Return the dev metrics, batching in file order and decoding from the full span matrix."""
        self.model.eval()
        split, batch_size, texts = self._dev_collator.split, self.settings.train.batch_size, []
        for questions in np.split(np.arange(len(split)), range(batch_size, len(split), batch_size)):
            start_probs, end_probs = self.model(*self._dev_collator(questions)).exp()
            span_probs = (start_probs[:, :, None] * end_probs[:, None]).triu().tril(14)
            span_probs[:, 0, 1:] = 0
            for question, best_index in zip(
                questions.tolist(), span_probs.flatten(1).argmax(1).tolist(), strict=True
            ):
                texts.append(
                    split.get_span_text(question, *divmod(best_index, span_probs.shape[2]))
                )
        self.model.train()
        return QuestionScores.from_predictions(
            texts, split.answers, split.language
        ).aggregate_metrics()
