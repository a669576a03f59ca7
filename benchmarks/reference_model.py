"""The reference BiDAF: packed bidirectional RNNs, and a separate embedding pass for every token.

The optimized model must match its outputs and gradients, and the benchmarks use it as the baseline.
Sequences are [batch, time, features].
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from bidaf.data.split import TokenizedSplit
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.model.bidaf import BiDAF
from bidaf.model.settings import ModelSettings, RecurrentSettings

_RNN_CLASSES: dict[str, Callable[..., nn.RNNBase]] = {"lstm": nn.LSTM, "gru": nn.GRU}


class ReferenceSequences(NamedTuple):
    """A right-padded batch of contexts or questions. Position 0 is the null token."""

    word_ids: Tensor  # [batch, time]
    char_ids: Tensor | None  # [batch, time, characters]
    lengths: Tensor  # [batch], on the CPU


def _mask_logits(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -1e30)


def _make_mask(x: Tensor, lengths: Tensor) -> Tensor:
    return (torch.arange(x.shape[1]) < lengths[:, None]).to(x.device)


class _Highway(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.gate, self.transform = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, x: Tensor) -> Tensor:
        gate = torch.sigmoid(self.gate(x))
        return gate * F.relu(self.transform(x)) + (1 - gate) * x


class _PackedRNN(nn.Module):
    def __init__(
        self, settings: RecurrentSettings, input_size: int, hidden_size: int, dropout_rate: float
    ) -> None:
        super().__init__()
        self.rnn = _RNN_CLASSES[settings.cell](
            input_size,
            hidden_size,
            settings.layers,
            batch_first=True,
            bidirectional=True,
            dropout=dropout_rate if settings.layers > 1 else 0,
        )
        self.dropout = nn.Dropout(dropout_rate)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.dropout(pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0])


class ReferenceBiDAF(nn.Module):
    """BiDAF with frozen word vectors, and a character CNN if `settings` enables it."""

    def __init__(self, settings: ModelSettings, resources: EmbeddingResources) -> None:
        super().__init__()
        self.settings, self.resources = settings, resources
        hidden_size, dropout_rate, chars = settings.hidden, settings.dropout, settings.chars
        self.vectors = resources.vectors[settings.words.vectors[0]]
        self.words = nn.Embedding.from_pretrained(torch.tensor(self.vectors.table).float())
        embedding_size = self.vectors.width
        self.chars: nn.Embedding | None = None
        if chars.encoder == "cnn":
            self.chars = nn.Embedding(len(resources.vocabulary.characters) + 2, chars.dim, 0)
            self.convolution = nn.Conv1d(chars.dim, chars.channels or embedding_size, chars.kernel)
            embedding_size += self.convolution.out_channels
        self.dropout = nn.Dropout(dropout_rate)
        self.projection = nn.Linear(embedding_size, hidden_size, bias=False)
        self.highway = nn.Sequential(_Highway(hidden_size), _Highway(hidden_size))
        self.encoder = _PackedRNN(settings.encoder, hidden_size, hidden_size, dropout_rate)
        self.context_weight, self.question_weight, self.product_weight = (
            nn.Parameter(torch.randn(2 * hidden_size) / hidden_size**0.5) for _ in range(3)
        )
        self.modelling = _PackedRNN(settings.modelling, 8 * hidden_size, hidden_size, dropout_rate)
        self.end_rnn = _PackedRNN(settings.output, 2 * hidden_size, hidden_size, dropout_rate)
        self.from_attention = nn.Linear(8 * hidden_size, 2, bias=False)
        self.start, self.end = (nn.Linear(2 * hidden_size, 1, bias=False) for _ in range(2))

    def _encode_sequences(self, sequences: ReferenceSequences) -> Tensor:
        x = self.words(sequences.word_ids)
        if self.chars is not None:
            char_vectors = self.chars(sequences.char_ids).flatten(0, 1).transpose(1, 2)
            pooled = F.relu(self.convolution(char_vectors)).max(2).values
            x = torch.cat([x, pooled.unflatten(0, sequences.word_ids.shape)], 2)
        return self.encoder(self.highway(self.projection(self.dropout(x))), sequences.lengths)

    def forward(self, contexts: ReferenceSequences, questions: ReferenceSequences) -> Tensor:
        """Return the start and end log-probabilities, [2, batch, context]."""
        context, question = self._encode_sequences(contexts), self._encode_sequences(questions)
        context_mask = _make_mask(context, contexts.lengths)
        question_mask = _make_mask(question, questions.lengths)
        context_input, question_input = self.dropout(context), self.dropout(question)
        # [batch, context, question]
        similarity = (context_input * self.product_weight) @ question_input.transpose(1, 2)
        similarity = similarity + (context_input @ self.context_weight)[:, :, None]
        similarity = similarity + (question_input @ self.question_weight)[:, None]
        question_weights = _mask_logits(similarity, question_mask[:, None]).softmax(2)
        context_weights = _mask_logits(similarity, context_mask[:, :, None]).softmax(1)
        context_to_question = question_weights @ question
        question_to_context = (question_weights @ context_weights.transpose(1, 2)) @ context
        products = context * context_to_question, context * question_to_context
        attended = torch.cat([context, context_to_question, *products], 2)
        modeled = self.modelling(attended, contexts.lengths)
        end_states = self.end_rnn(modeled, contexts.lengths)
        rnn_logits = torch.cat([self.start(modeled), self.end(end_states)], 2)
        logits = (self.from_attention(attended) + rnn_logits).permute(2, 0, 1)
        return _mask_logits(logits, context_mask).log_softmax(2)


class ReferenceCollator:
    """Builds the padded batches of one split for `ReferenceBiDAF`."""

    def __init__(
        self, model: ReferenceBiDAF, split: TokenizedSplit, device: torch.device | str = "cpu"
    ) -> None:
        self.split, self.device = split, device
        self._word_ids = torch.from_numpy(model.vectors.lookup_rows(split.words))
        char_ids = model.resources.vocabulary.encode_characters(
            split.words, model.settings.chars.length
        )
        self._char_ids = torch.from_numpy(char_ids).long() if model.chars is not None else None

    def _pad_sequences(self, starts: np.ndarray, lengths: np.ndarray) -> ReferenceSequences:
        sequences = [
            torch.from_numpy(np.append(0, self.split.tokens[start : start + length]))
            for start, length in zip(starts, lengths, strict=True)
        ]
        words = pad_sequence(sequences, batch_first=True)
        char_ids = None if self._char_ids is None else self._char_ids[words].to(self.device)
        word_ids = self._word_ids[words].to(self.device)
        return ReferenceSequences(word_ids, char_ids, torch.from_numpy(lengths + 1))

    def __call__(self, indices: np.ndarray) -> tuple[ReferenceSequences, ReferenceSequences]:
        """Return the contexts and the questions of the examples at `indices`."""
        split = self.split
        return (
            self._pad_sequences(split.context_start[indices], split.context_length[indices]),
            self._pad_sequences(split.question_start[indices], split.question_length[indices]),
        )


def compute_loss(log_probs: Tensor, spans: Tensor) -> Tensor:
    """Return the mean negative log-likelihood of `spans`, [batch, 2]."""
    return F.nll_loss(log_probs[0], spans[:, 0]) + F.nll_loss(log_probs[1], spans[:, 1])


def pair_parameters(
    reference: ReferenceBiDAF, model: BiDAF
) -> Iterator[tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]]:
    """Yield each parameter of `model`, its counterpart in `reference`, and a view function.

    The function maps the counterpart, or its gradient, to the parameter's element order.
    """
    module_pairs = [
        (model.embedder.projection, reference.projection),
        (model.embedder.highway, reference.highway),
        (model.output.from_attention, reference.from_attention),
        (model.output.start, reference.start),
        (model.output.end, reference.end),
    ]
    for module, reference_module in module_pairs:
        for pair in zip(module.parameters(), reference_module.parameters(), strict=True):
            yield *pair, lambda tensor: tensor
    for name in ("context_weight", "question_weight", "product_weight"):
        yield getattr(model.attention, name), getattr(reference, name), lambda tensor: tensor
    stack_pairs = [
        (model.encoder, reference.encoder),
        (model.modelling, reference.modelling),
        (model.output.rnn, reference.end_rnn),
    ]
    for stack, reference_stack in stack_pairs:
        for layer_index, layer in enumerate(stack.layers):
            for direction, suffix in (("ahead", ""), ("back", "_reverse")):
                for name, parameter in layer.get_submodule(direction).named_parameters():
                    counterpart = getattr(reference_stack.rnn, f"{name[:-1]}{layer_index}{suffix}")
                    yield parameter, counterpart, lambda tensor: tensor
    if reference.chars is not None:
        get_parameter = model.embedder.parts["chars"].get_parameter
        yield get_parameter("table"), reference.chars.weight, lambda tensor: tensor[1:]
        weight, bias = reference.convolution.parameters()
        yield get_parameter("convolution.filters.bias"), bias, lambda tensor: tensor
        yield get_parameter("convolution.filters.weight"), weight, lambda tensor: tensor.mT
