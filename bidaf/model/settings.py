"""The model's settings, and the registries of RNN cells and embeddings."""

import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from bidaf.data.settings import SubwordVocabularySettings
from bidaf.errors import suggest_closest_name
from bidaf.settings import PLUGINS_ENV_VAR, Settings

# Each value is a class or its "module:name" path. Paths let validation run without importing torch.
CELLS: dict[str, Any] = {
    "lstm": "bidaf.model.recurrent:LSTMPair",
    "gru": "bidaf.model.recurrent:GRUPair",
}
BUILT_IN_CELLS = dict(CELLS)
EMBEDDING_REGISTRY: dict[str, tuple[type["ExtraSettings"], Any]] = {}


def _describe_unregistered(kind: str, name: str, registry: Mapping[str, Any]) -> str:
    return (
        f"no {kind} {name!r} is registered; if a plugin defines it, name its module in "
        f"{PLUGINS_ENV_VAR}. {suggest_closest_name(name, registry)}"
    )


def _validate_cell_name(value: object) -> str:
    name = str(value).strip().lower()
    if name not in CELLS:
        raise ValueError(_describe_unregistered("cell", name, CELLS))
    return name


Dimensionality = Annotated[int, Field(ge=1, le=4096)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
CellName = Annotated[str, BeforeValidator(_validate_cell_name)]


def resolve_class(class_or_path: Any) -> Any:
    """Return the class of a registry entry, and import it if the entry is a "module:name" path."""
    return pkgutil.resolve_name(class_or_path) if isinstance(class_or_path, str) else class_or_path


class EmbeddingSettings(Settings):
    """The settings that every embedding has."""

    dropout: DropoutRate | None = Field(None, description="Dropout rate. Null: `model.dropout`.")


class ExtraSettings(EmbeddingSettings):
    """The base class for the settings of a plugin embedding, under `model.extra.NAME`."""

    enabled: bool = Field(True, description="Whether the model uses this embedding.")


class WordSettings(Settings):
    """`model.words`: the pretrained word vectors."""

    vectors: list[str] = Field(["glove"], description="Names from `vectors`, concatenated.")
    missing: Literal["zeros", "borrow"] = Field(
        "zeros",
        description="For a word missing from one source: zeros, or another source's vector.",
    )
    normalize: bool = Field(False, description="Center the vectors and scale them to equal norm.")
    trainable_copy: bool = Field(
        False, description="Concatenate a trainable copy to the frozen vectors."
    )
    dropout: DropoutRate | None = Field(None, description="Dropout rate. Null: `model.dropout`.")

    @field_validator("vectors", mode="before")
    @classmethod
    def _wrap_name_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect with the current values."""
        if not self.vectors:
            return self.get_fields_except("vectors")
        return {"missing"} if len(self.vectors) == 1 else set()


class CharSettings(Settings):
    """`model.chars`: the character embedding."""

    encoder: Literal["none", "flat", "cnn"] = Field(
        "none",
        description="`flat`: one filter over the concatenated character vectors. "
        "`cnn`: a convolution over the characters, then max-pooling.",
    )
    dim: Dimensionality = Field(64, description="Dimension of a character vector.")
    channels: Dimensionality | None = Field(
        100, description="Output channels. Null: the dimension of the word vectors."
    )
    kernel: int = Field(5, ge=1, le=16, description="Kernel size in characters.")
    length: int = Field(16, ge=1, le=64, description="Words are truncated to this many characters.")
    dropout: DropoutRate | None = Field(None, description="Dropout rate. Null: `model.dropout`.")

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect with the current values."""
        if self.encoder == "none":
            return self.get_fields_except("encoder")
        return {"kernel"} if self.encoder == "flat" else set()


class _SubwordEncoderSettings(Settings):
    encoder: Literal["none", "concat", "cnn"] = Field(
        "none",
        description="`concat`: concatenated piece vectors. `cnn`: a convolution, then max-pooling.",
    )


# This order of base classes makes `encoder` the first field.
class SubwordSettings(SubwordVocabularySettings, _SubwordEncoderSettings):
    """`model.subwords`: the subword embedding."""

    frozen: bool = Field(False, description="Do not train the pretrained piece vectors.")
    dim: Dimensionality = Field(64, description="Dimension of a piece vector.")
    pieces: int = Field(5, ge=1, le=32, description="Words are truncated to this many pieces.")
    channels: Dimensionality = Field(100, description="Output channels of the convolution.")
    kernel: int = Field(3, ge=1, le=16, description="Kernel size in pieces.")
    dropout: DropoutRate | None = Field(None, description="Dropout rate. Null: `model.dropout`.")

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect with the current values."""
        if self.encoder == "none":
            return self.get_fields_except("encoder")
        inactive = super().get_inactive_fields() | (set() if self.pretrained else {"frozen"})
        return inactive | ({"channels", "kernel"} if self.encoder == "concat" else set())

    def get_vocabulary_settings(self) -> SubwordVocabularySettings:
        """Return the subset of these settings that determines the subword vocabulary."""
        return SubwordVocabularySettings(
            **self.model_dump(include=set(SubwordVocabularySettings.model_fields))
        )


class MergeSettings(Settings):
    """`model.merge`: the combination of the character and subword embeddings."""

    kind: Literal["concat", "mlp"] = Field(
        "concat", description="How the character and subword embeddings are combined."
    )
    hidden: Dimensionality = Field(150, description="Hidden size of the merge MLP.")
    width: Dimensionality = Field(100, description="Output size of the merge MLP.")

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect with the current values."""
        return self.get_fields_except("kind") if self.kind == "concat" else set()


class RecurrentSettings(Settings):
    """`model.encoder` and `model.output`: a stack of bidirectional RNN layers."""

    cell: CellName = Field("lstm", description="`lstm`, `gru`, or a cell that a plugin registers.")
    layers: int = Field(1, ge=1, le=8, description="Number of bidirectional layers.")


class ModellingSettings(RecurrentSettings):
    """`model.modelling`: the RNN stack after the attention."""

    layers: int = Field(2, ge=1, le=8, description="Number of bidirectional layers.")


class ModelSettings(Settings):
    """`model`: the network's architecture."""

    words: WordSettings = WordSettings()
    chars: CharSettings = CharSettings()
    subwords: SubwordSettings = SubwordSettings()
    merge: MergeSettings = MergeSettings()
    extra: dict[str, SerializeAsAny[ExtraSettings]] = {}
    hidden: Dimensionality = Field(100, description="Hidden size of each direction of every layer.")
    encoder: RecurrentSettings = RecurrentSettings()
    modelling: ModellingSettings = ModellingSettings()
    output: RecurrentSettings = RecurrentSettings()
    dot_start: bool = Field(
        False,
        description="Initialize attention as a dot product, which learns word matching sooner.",
    )
    exact_match: bool = Field(
        False, description="Add features for a match in the other text: exact, lowercased, stemmed."
    )
    word_match: bool = Field(
        False, description="Add word vector similarity to the embeddings and the attention logits."
    )
    coverage: bool = Field(
        False, description="Add to each context position the question words with no match near it."
    )
    early_attention: bool = Field(
        False, description="Apply cross-attention between context and question before the encoder."
    )
    bottleneck: Dimensionality | None = Field(
        None, description="Project the attention's output to this size. Null: no projection."
    )
    self_attention: bool = Field(False, description="Self-attention after the modelling layer.")
    no_answer_head: bool = Field(
        False, description="Compute the no-answer logits with a separate MLP."
    )
    verifier: bool = Field(
        False, description="Rescore no-answer by matching the question near the predicted span."
    )
    dropout: DropoutRate = Field(
        0.2, description="Dropout rate after each RNN layer and on the similarity's inputs."
    )
    dropout_masks: Literal["sequence", "element"] = Field(
        "sequence",
        description="`sequence`: one mask per sequence, and one per distinct word of the batch. "
        "`element`: one per position, which is slower.",
    )
    window: int = Field(
        400,
        ge=16,
        le=4000,
        description="Context tokens per forward pass. Longer contexts use sliding windows.",
    )
    max_answer: int | None = Field(
        None,
        ge=1,
        le=4000,
        description="Maximum answer length in tokens. Null: derived from the training answers.",
    )

    @field_validator("extra", mode="before")
    @classmethod
    def _validate_extra_embeddings(cls, values: dict[str, Any]) -> dict[str, ExtraSettings]:
        for name in values.keys() - EMBEDDING_REGISTRY.keys():
            raise ValueError(_describe_unregistered("embedding", name, EMBEDDING_REGISTRY))
        extra = {
            name: EMBEDDING_REGISTRY[name][0].model_validate(values[name])
            for name in sorted(values)
        }
        return {name: settings for name, settings in extra.items() if settings.enabled}

    @property
    def has_plugins(self) -> bool:
        """Return whether the model uses a plugin's embedding or cell."""
        cells = (CELLS[rnn.cell] for rnn in (self.encoder, self.modelling, self.output))
        return bool(self.extra) or any(cell not in BUILT_IN_CELLS.values() for cell in cells)

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect with the current values."""
        return {"merge"} if "none" in (self.chars.encoder, self.subwords.encoder) else set()
