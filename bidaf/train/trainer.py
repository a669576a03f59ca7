"""The training step, and the state from which training resumes."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from bidaf.data.collation import Collator, FlatBatch
from bidaf.data.split import TokenizedSplit
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.data.windows import Windows
from bidaf.inference.decoding import SpanLogProbs
from bidaf.inference.sliding_window import compute_log_probs
from bidaf.model.bidaf import BiDAF
from bidaf.runtime.device import get_default_device
from bidaf.runtime.precision import autocast_context, select_precision
from bidaf.runtime.state_dicts import deserialize_state_dict, serialize_state_dict
from bidaf.storage.assets import Asset
from bidaf.train.batch_sampler import TrainingBatchSampler
from bidaf.train.cuda_graphs import CudaGraphCache
from bidaf.train.ema import ExponentialMovingAverage
from bidaf.train.evaluator import Evaluator
from bidaf.train.losses import compute_plausible_answer_loss, compute_span_loss
from bidaf.train.optimizers import (
    build_optimizers,
    get_active_rows,
    get_dense_parameters,
    get_sparse_parameters,
)
from bidaf.train.settings import TrialSettings

# The limit is fixed because a host that runs out of memory kills the process instead of raising.
MAX_CPU_MICRO_BATCH_TOKENS = 12_288


@contextlib.contextmanager
def _use_as_default_generator(generator: torch.Generator) -> Iterator[None]:
    """Make torch's default CPU generator sample from `generator`, and restore its state on exit.

    `F.dropout` and the constructors of `torch.nn` have no generator parameter. Not thread-safe.
    """
    caller_state = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(caller_state)


def _load_pretrained_weights(model: BiDAF, pretrained_model: Asset) -> None:
    """Copy the weights into `model`. A table of an extended vocabulary keeps its extra rows."""
    weights = deserialize_state_dict(
        pretrained_model.get_array("file").tobytes(), "The model of train.init_from"
    )
    for name, tensor in model.state_dict().items():
        tensor[: len(weights[name])] = weights[name]


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


class Trainer:
    """Trains one model for `epochs` epochs, one `train_step` at a time.

    `assets` is keyed by role: `train`, `dev`, the roles of `EmbeddingResources`, and `parent` (the
    pretrained model) when fine-tuning. A trainer has its own CPU generator, and leaves the state
    of torch's default one unchanged. On a GPU, it reseeds the device's generator at each step.
    """

    def __init__(
        self,
        settings: TrialSettings,
        epochs: float,
        assets: Mapping[str, Asset],
        device: torch.device | None = None,
    ) -> None:
        self.settings, self.device = settings.train, device or get_default_device()
        self._generator = torch.Generator().manual_seed(self.settings.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(self.settings.seed)
        with _use_as_default_generator(self._generator):
            self.model = BiDAF(settings.model, EmbeddingResources.from_assets(dict(assets)))
            if "parent" in assets:
                _load_pretrained_weights(self.model, assets["parent"])
            self.model.to(self.device)
            self._train_collator, self._dev_collator = (
                Collator(split, self.model.embedder.compute_features(split.words), self.device)
                for split in (TokenizedSplit(assets["train"]), TokenizedSplit(assets["dev"]))
            )
        self.dev = self._dev_collator.split
        self.batch_sampler = TrainingBatchSampler(self._train_collator.split, settings, epochs)
        self._dense_parameters = get_dense_parameters(self.model)
        self._sparse_tables = get_sparse_parameters(self.model)
        self._learning_rate = torch.zeros((), device=self.device)
        self._optimizers = build_optimizers(self.model, self.settings, self._learning_rate)
        self._ema = ExponentialMovingAverage(self.model, self.settings.averaging)
        precision = self.settings.precision
        self.precision = select_precision(self.device) if precision == "auto" else precision
        self.micro_batch_count = 1
        self.step = self.example_count = 0
        # Updated in place, so that a CUDA graph's replay updates them too.
        self._loss = torch.zeros((), device=self.device)
        self._gradient_norm = torch.zeros((), device=self.device)
        self._graph_cache = self._create_graph_cache()

    @property
    def has_diverged(self) -> bool:
        """Whether the gradient norm of the last step was NaN or infinite."""
        return not self._gradient_norm.isfinite()

    @property
    def trained_epochs(self) -> float:
        """The completed steps, in epochs."""
        return self.step / self.batch_sampler.steps_per_epoch

    @property
    def last_learning_rate(self) -> float:
        """The learning rate of the last completed step."""
        return self._compute_learning_rate(self.step - 1)

    def train_step(self) -> None:
        """Run one optimizer step on the next batch."""
        batch = self.batch_sampler.get_batch(self.step)
        self._learning_rate.fill_(self._compute_learning_rate(self.step))
        if not self._retry_on_out_of_memory(lambda: self._replay_or_compute_gradients(batch)):
            self._update_weights()
        self.step += 1
        self.example_count += len(batch)
        self._ema.update_after_step(self.step)

    def copy_loss_and_gradient_norm(self) -> Tensor:
        """Return those of the last step, [2]. They stay on the device, with no synchronization."""
        return torch.stack([self._loss, self._gradient_norm])

    def create_evaluator(self) -> Evaluator:
        """Return an evaluator of the EMA weights."""
        # Not stored: the reference cycle would delay freeing the model until garbage collection.
        return Evaluator(
            self._predict_log_probs,
            self._train_collator,
            self.batch_sampler.train_eval_questions,
            self._dev_collator,
            self.model.max_answer,
        )

    def predict_dev_log_probs(self) -> SpanLogProbs:
        """Return the dev log-probabilities of the EMA weights."""
        return self.create_evaluator().predict_dev_log_probs()

    def serialize_ema_weights(self) -> bytes:
        """Return the EMA weights as the content of a safetensors file."""
        with self._ema.swap_in_averaged_weights():
            return serialize_state_dict(self.model.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        """Return the resume state: the weights, the EMA, the optimizer states and the counters."""
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, tensor in enumerate(self._ema.get_state_tensors()):
            tensors[f"average.{index}"] = tensor
        for index, optimizer in enumerate(self._optimizers):
            for parameter_index, state in optimizer.state_dict()["state"].items():
                for name, tensor in state.items():
                    tensors[f"optimizer.{index}.{parameter_index}.{name}"] = tensor
        tensors["counters"] = torch.tensor([self.step, self.example_count, self.micro_batch_count])
        return tensors

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`, which may come from another device."""
        self.model.load_state_dict(_select_by_prefix(tensors, "model."))
        for index, tensor in enumerate(self._ema.get_state_tensors()):
            tensor.copy_(tensors[f"average.{index}"])
        for index, optimizer in enumerate(self._optimizers):
            states: dict[int, dict[str, Tensor]] = {}
            for key, tensor in _select_by_prefix(tensors, f"optimizer.{index}.").items():
                parameter_index, name = key.split(".")
                states.setdefault(int(parameter_index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
            # Loading replaced the shared learning-rate tensor with a copy.
            optimizer.param_groups[0]["lr"] = self._learning_rate
        self.step, self.example_count, self.micro_batch_count = tensors["counters"].tolist()
        self._graph_cache = self._create_graph_cache()

    def _create_graph_cache(self) -> CudaGraphCache | None:
        # A replay would skip a plugin's Python code, which may have side effects at each step.
        can_replay = self.micro_batch_count == 1 and not self.model.settings.has_plugins
        return CudaGraphCache(self.device) if self.device.type == "cuda" and can_replay else None

    def _compute_learning_rate(self, step: int) -> float:
        return self.settings.learning_rate * self.settings.schedule.compute_lr_factor(
            step, self.batch_sampler.total_steps, self.batch_sampler.steps_per_epoch
        )

    def _compute_step_seed(self) -> int:
        """Return the current step's seed. A resume thus repeats dropout masks with no RNG state."""
        return self.settings.seed + self.step * 0x9E3779B1 + 1

    def _retry_on_out_of_memory[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`, doubling `micro_batch_count` after each out-of-memory error."""
        while True:
            try:
                return function()
            except torch.OutOfMemoryError:
                if self.micro_batch_count >= self.settings.batch_size:
                    raise
            self.micro_batch_count, self._graph_cache = self.micro_batch_count * 2, None
            torch.cuda.empty_cache()

    def _predict_log_probs(self, collator: Collator, questions: np.ndarray | None) -> SpanLogProbs:
        self._generator.manual_seed(self._compute_step_seed())  # A plugin may sample in eval mode.
        with _use_as_default_generator(self._generator), self._ema.swap_in_averaged_weights():
            return self._retry_on_out_of_memory(
                lambda: compute_log_probs(self.model, collator, questions, self.micro_batch_count)
            )

    def _collate_micro_batches(self, batch: Windows) -> list[FlatBatch]:
        cpu_tokens = 0 if self.device.type == "cuda" else len(batch) * int(batch.length.max())
        count = max(self.micro_batch_count, math.ceil(cpu_tokens / MAX_CPU_MICRO_BATCH_TOKENS))
        size = math.ceil(len(batch) / count)
        return [
            self._train_collator.collate_flat(batch[start : start + size])
            for start in range(0, len(batch), size)
        ]

    def _replay_or_compute_gradients(self, batch: Windows) -> bool:
        """Return True if a CUDA graph ran the full step, or False after computing the gradients."""
        seed = self._compute_step_seed()
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with _use_as_default_generator(self._generator.manual_seed(seed)):
            micro_batches = self._collate_micro_batches(batch)
            if self._graph_cache and self._graph_cache.try_replay(
                self._run_full_step, micro_batches[0]
            ):
                return True
            self._compute_gradients(micro_batches)
        return False

    def _run_full_step(self, batch: FlatBatch) -> None:
        self._compute_gradients([batch])
        self._update_weights()

    def _compute_gradients(self, micro_batches: list[FlatBatch]) -> None:
        """Accumulate the gradient of the mean loss per example over `micro_batches`."""
        self.model.zero_grad()
        self._loss.zero_()
        example_count = sum(micro_batch.shape[0] for micro_batch in micro_batches)
        for batch in map(self._train_collator.unflatten_batch, micro_batches):
            with autocast_context(self.precision, self.device):
                log_probs = self.model(batch)  # [2, batch, time]
            loss = compute_span_loss(log_probs, batch.spans, self.settings.no_answer_weight)
            if plausible_weight := self.settings.plausible_weight:
                plausible_loss = compute_plausible_answer_loss(log_probs, batch.plausible_starts)
                loss = loss + plausible_weight * plausible_loss
            loss = loss / example_count
            loss.backward()
            self._loss.add_(loss.detach())

    def _clip_gradients(self) -> None:
        grads = [
            parameter.grad for parameter in self._dense_parameters if parameter.grad is not None
        ]
        for table in self._sparse_tables:
            if table.grad is not None and table.grad.is_sparse:
                table.grad = table.grad.coalesce()
            grads.append(get_active_rows(table)[1])
        self._gradient_norm.copy_(torch.nn.utils.get_total_norm(grads, foreach=True))
        torch._foreach_mul_(grads, (self.settings.clip / (self._gradient_norm + 1e-6)).clamp(max=1))

    def _update_weights(self) -> None:
        self._clip_gradients()
        self._ema.update_before_step()
        for optimizer in self._optimizers:
            optimizer.step()
