"""The complete BiDAF network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.data.collation import Batch, PaddedSequences
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.model.attention import BidirectionalAttention, EarlyAttention, SelfAttention
from bidaf.model.dropout import Dropout
from bidaf.model.embedder import TokenEmbedder
from bidaf.model.matching import WORD_SIMILARITY_WEIGHT, Coverage, compute_local_match_mask
from bidaf.model.recurrent import StackedBidirectionalRNN
from bidaf.model.settings import ModelSettings
from bidaf.model.span_head import SpanHead
from bidaf.model.verifier import AnswerVerifier
from bidaf.ops.rnn.layout import SequenceLayout


class BiDAF(nn.Module):
    """Bidirectional attention flow, with the optional layers that `settings` enables."""

    def __init__(self, settings: ModelSettings, resources: EmbeddingResources) -> None:
        super().__init__()
        self.settings = settings
        self.max_answer = settings.max_answer or resources.vocabulary.max_answer
        hidden_size = settings.hidden
        dropout = Dropout(settings.dropout, share_mask=settings.dropout_masks == "sequence")
        self.embedder = TokenEmbedder(settings, resources)
        self.early_attention = EarlyAttention(hidden_size) if settings.early_attention else None
        self._encoder_input_depends_on_question = (
            settings.exact_match or settings.word_match or settings.early_attention
        )
        self.encoder = StackedBidirectionalRNN(settings.encoder, hidden_size, hidden_size, dropout)
        encoded_size = self.encoder.output_size
        self.attention = BidirectionalAttention(encoded_size, dropout, settings.dot_start)
        self.coverage = Coverage(encoded_size) if settings.coverage else None
        feature_size = self.attention.output_size + (encoded_size if settings.coverage else 0)
        attended_size = settings.bottleneck or feature_size
        self.bottleneck: nn.Module = nn.Identity()
        if settings.bottleneck:
            self.bottleneck = nn.Sequential(nn.Linear(feature_size, attended_size), nn.ReLU())
        self.modelling = StackedBidirectionalRNN(
            settings.modelling, attended_size, hidden_size, dropout
        )
        modeled_size = self.modelling.output_size
        self.self_attention = (
            SelfAttention(modeled_size, dropout) if settings.self_attention else None
        )
        self.output = SpanHead(settings, attended_size, modeled_size, dropout)
        self.verifier = AnswerVerifier(settings, dropout) if settings.verifier else None

    def _encode_unique_contexts(self, context: Tensor, sequences: PaddedSequences) -> Tensor:
        """Encode consecutive equal contexts once. In inference, their questions are adjacent."""
        is_first = F.pad(sequences.words.diff(dim=1).any(0), (1, 0), value=True)
        unique = PaddedSequences(sequences.words[:, is_first], sequences.lengths[is_first])
        encoded = self.encoder(context[:, is_first], SequenceLayout(unique))
        return encoded.index_select(1, is_first.cumsum(0) - 1)

    def forward(self, batch: Batch) -> Tensor:
        """Return the start and end log-probabilities, [2, batch, context], in float32."""
        layouts = SequenceLayout(batch.context), SequenceLayout(batch.question)
        context_layout, question_layout = layouts
        masks = context_layout.mask, question_layout.mask
        context, question, word_similarity = self.embedder(batch)  # [time, batch, hidden]
        if self.early_attention is not None:
            context, question = self.early_attention(context, question, *masks)
        if self.training or self._encoder_input_depends_on_question:
            context = self.encoder(context, context_layout)  # [time, batch, 2 * hidden]
        else:
            context = self._encode_unique_contexts(context, batch.context)
        question = self.encoder(question, question_layout)
        similarity = self.attention.compute_similarity(context, question)
        if word_similarity is not None:
            similarity = similarity.add(word_similarity, alpha=WORD_SIMILARITY_WEIGHT)
        features = self.attention(context, question, similarity, *masks)
        local_match_mask = (
            compute_local_match_mask(batch) if self.coverage or self.verifier else None
        )
        if self.coverage is not None:
            features.append(self.coverage(question, local_match_mask, question_layout.mask))
        attended = self.bottleneck(torch.cat(features, 2))
        modeled = self.modelling(attended, context_layout)  # [time, batch, 2 * hidden]
        if self.self_attention is not None:
            modeled = self.self_attention(modeled, context_layout.mask)
        log_probs = self.output(attended, modeled, context_layout)
        if self.verifier is None:
            return log_probs
        states = context, question, modeled
        return self.verifier(log_probs, states, similarity, local_match_mask, layouts)
