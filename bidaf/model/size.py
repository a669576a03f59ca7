"""A model's parameter count and inference cost, computed from its settings without torch.

A sampler checks hundreds of configs for each proposal, and building one model takes milliseconds.
`tests/model/test_size.py` checks these formulas against the network itself.
"""

from typing import NamedTuple

from bidaf.data.vocabulary import UNK_ID, EmbeddingResources
from bidaf.model.settings import BUILT_IN_CELLS, CELLS, ModelSettings, RecurrentSettings

# SQuAD's mean lengths in tokens, with the null token.
REFERENCE_CONTEXT_LENGTH, REFERENCE_QUESTION_LENGTH = 140, 12
_GATE_COUNTS = {BUILT_IN_CELLS["lstm"]: 4, BUILT_IN_CELLS["gru"]: 3}


class ModelSize(NamedTuple):
    """The trainable parameters, and the matmul operations for one question, in millions."""

    parameter_count: int
    inference_mflops: float


class _SizeCounter:
    """Sums over the layers of a model. The `add_` methods of layers return their output size."""

    def __init__(self, settings: ModelSettings, context_length: int, question_length: int) -> None:
        self.parameter_count = self.multiply_add_count = 0
        self._settings, self._hidden_size = settings, settings.hidden
        self._context_length, self._question_length = context_length, question_length
        self._token_count = context_length + question_length
        self._pair_count = context_length * question_length

    def _add_linear(self, input_size: int, output_size: int, rows: int, bias: bool = True) -> int:
        self.parameter_count += (input_size + bias) * output_size
        self.multiply_add_count += input_size * output_size * rows
        return output_size

    def _add_convolution(self, dim: int, channels: int, kernel: int, length: int) -> int:
        kernel = min(kernel, length)
        return self._add_linear(kernel * dim, channels, self._token_count * (length - kernel + 1))

    def _add_rnn(self, settings: RecurrentSettings, input_size: int, *lengths: int) -> int:
        cell, hidden_size = CELLS[settings.cell], self._hidden_size
        for size in [input_size] + [2 * hidden_size] * (settings.layers - 1):
            if gate_count := _GATE_COUNTS.get(cell):
                for weight_input_size in size, hidden_size:
                    self._add_linear(weight_input_size, 2 * gate_count * hidden_size, sum(lengths))
            else:
                from bidaf.model.plugin_size import measure_cell

                parameter_count, multiply_add_count = measure_cell(cell, size, hidden_size, lengths)
                self.parameter_count += parameter_count
                self.multiply_add_count += multiply_add_count
        return 2 * hidden_size

    def _add_embeddings(self, resources: EmbeddingResources) -> dict[str, int]:
        settings, vocabulary = self._settings, resources.vocabulary
        chars, subwords = settings.chars, settings.subwords
        vector_size = sum(resources.vectors[name].width for name in settings.words.vectors)
        sizes = {"words": vector_size}
        if settings.words.trainable_copy:
            self.parameter_count += len(vocabulary.words) * vector_size
            sizes["words"] *= 2
        if chars.encoder != "none":
            self.parameter_count += (len(vocabulary.characters) + UNK_ID) * chars.dim
            channels = chars.channels or vector_size or self._hidden_size
            kernel = chars.length if chars.encoder == "flat" else chars.kernel
            sizes["chars"] = self._add_convolution(chars.dim, channels, kernel, chars.length)
        if subwords.encoder != "none":
            assert resources.subwords
            if not (subwords.frozen and subwords.pretrained):
                self.parameter_count += (len(resources.subwords.pieces) + UNK_ID) * subwords.dim
            sizes["subwords"] = subwords.pieces * subwords.dim
            if subwords.encoder == "cnn":
                sizes["subwords"] = self._add_convolution(
                    subwords.dim, subwords.channels, subwords.kernel, subwords.pieces
                )
        for name, extra in settings.extra.items():
            from bidaf.model.plugin_size import measure_embedding

            parameter_count, multiply_add_count, sizes[f"extra_{name}"] = measure_embedding(
                name, extra, resources, self._token_count
            )
            self.parameter_count += parameter_count
            self.multiply_add_count += multiply_add_count
        return sizes

    def add_embedder(self, resources: EmbeddingResources) -> None:
        """Add `TokenEmbedder`."""
        settings, hidden_size, token_count = self._settings, self._hidden_size, self._token_count
        sizes = self._add_embeddings(resources)
        if settings.merge.kind == "mlp" and {"chars", "subwords"} <= sizes.keys():
            merge_size = sizes.pop("chars") + sizes.pop("subwords")
            for output_size in settings.merge.hidden, settings.merge.width:
                merge_size = self._add_linear(merge_size, output_size, token_count)
            sizes["merged"] = merge_size
        self._add_linear(sum(sizes.values()), hidden_size, token_count, bias=False)
        self._add_linear(hidden_size, 4 * hidden_size, token_count)  # Two highway layers.
        if settings.exact_match:
            self._add_linear(3, hidden_size, token_count, bias=False)
        if settings.word_match:
            self.parameter_count += hidden_size
            self._add_linear(hidden_size, hidden_size, self._context_length, bias=False)
            self.multiply_add_count += self._pair_count * (sizes["words"] + hidden_size)

    def add_encoder_and_attention(self) -> int:
        """Add the layers from `EarlyAttention` to the bottleneck."""
        settings, hidden_size, pair_count = self._settings, self._hidden_size, self._pair_count
        if settings.early_attention:
            self._add_linear(hidden_size, hidden_size, self._token_count)
            self._add_linear(2 * hidden_size, hidden_size, self._token_count)
            self.multiply_add_count += 3 * pair_count * hidden_size
        lengths = self._context_length, self._question_length
        state_size = self._add_rnn(settings.encoder, hidden_size, *lengths)
        self.parameter_count += 3 * state_size
        self.multiply_add_count += (self._question_length + 4 * pair_count) * state_size
        feature_size = 4 * state_size
        if settings.coverage:
            self._add_linear(state_size, 1, self._question_length)
            self.multiply_add_count += pair_count * state_size
            feature_size += state_size
        if settings.bottleneck:
            return self._add_linear(feature_size, settings.bottleneck, self._context_length)
        return feature_size

    def add_modelling_and_output(self, attended_size: int) -> None:
        """Add the modelling layer, `SelfAttention` and `SpanHead`."""
        settings, hidden_size, length = self._settings, self._hidden_size, self._context_length
        state_size = self._add_rnn(settings.modelling, attended_size, length)
        if settings.self_attention:
            self._add_linear(state_size, 3 * hidden_size, length)
            self._add_linear(hidden_size, state_size, length)
            self.multiply_add_count += 2 * length**2 * hidden_size
        self._add_rnn(settings.output, state_size, length)
        self._add_linear(attended_size + state_size, 2, length, bias=False)
        if settings.no_answer_head:
            self._add_linear(3 * state_size, state_size, 1)
            self._add_linear(state_size, 2, 1)
            self.multiply_add_count += 2 * length * state_size

    def add_verifier(self) -> None:
        """Add `AnswerVerifier`."""
        hidden_size, length = self._hidden_size, self._question_length
        cell_settings = RecurrentSettings(cell=self._settings.output.cell)
        state_size = self._add_rnn(cell_settings, hidden_size, length)
        self._add_linear(3 * state_size + 1, hidden_size, length)
        self._add_linear(2 * state_size, hidden_size, 1, bias=False)
        self._add_linear(state_size, 2, 1)
        self.multiply_add_count += self._pair_count * (state_size + 1)
        self.multiply_add_count += 2 * self._context_length * state_size


def compute_model_size(
    settings: ModelSettings,
    resources: EmbeddingResources,
    context_length: int = REFERENCE_CONTEXT_LENGTH,
    question_length: int = REFERENCE_QUESTION_LENGTH,
) -> ModelSize:
    """Return the size of `BiDAF(settings, resources)`. Only a plugin's layers are built and run.

    A multiply-add is two operations. Every token counts as a distinct word.
    """
    counter = _SizeCounter(settings, context_length, question_length)
    counter.add_embedder(resources)
    counter.add_modelling_and_output(counter.add_encoder_and_attention())
    if settings.verifier:
        counter.add_verifier()
    return ModelSize(counter.parameter_count, 2 * counter.multiply_add_count / 1e6)
