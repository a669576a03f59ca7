"""The answer verifier, which checks each question word against the context near the answer."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.model.attention import mask_logits, to_batch_first
from bidaf.model.dropout import Dropout
from bidaf.model.recurrent import StackedBidirectionalRNN
from bidaf.model.settings import ModelSettings, RecurrentSettings
from bidaf.model.span_head import renormalize_without_null
from bidaf.ops.rnn.layout import SequenceLayout

_DECAY_LENGTH = 6  # A token's weight decays by a factor of e over this distance from the answer.
_NULL_LOG_WEIGHT = -2.0  # A question word that matches no context token attends to the null token.
_LOCAL_MATCH_SCALE = 3.0


def _compute_boundary_log_probs(log_probs: Tensor) -> Tensor:
    """Return the log of the mean start and end probability of each token, given an answer."""
    return (renormalize_without_null(log_probs.detach()) - math.log(2)).logsumexp(0)


def _compute_proximity_log_weights(log_probs: Tensor) -> Tensor:
    """Return log(sum_j exp(log_probs[:, j] - |i - j| / _DECAY_LENGTH)) for each position i."""
    ramp = torch.arange(log_probs.shape[1], device=log_probs.device) / _DECAY_LENGTH
    prefix_sums = (log_probs + ramp).logcumsumexp(1) - ramp
    suffix_sums = (log_probs - ramp).flip(1).logcumsumexp(1).flip(1) + ramp
    exclusive_suffix_sums = F.pad(suffix_sums[:, 1:] - 1 / _DECAY_LENGTH, (0, 1), value=-torch.inf)
    return torch.logaddexp(prefix_sums, exclusive_suffix_sums)


class AnswerVerifier(nn.Module):
    """Re-encodes the question with the context near the answer, and offsets the null logits."""

    def __init__(self, settings: ModelSettings, dropout: Dropout) -> None:
        super().__init__()
        hidden_size, state_size = settings.hidden, 2 * settings.hidden
        self.word = nn.Linear(3 * state_size + 1, hidden_size)
        self.answer = nn.Linear(2 * state_size, hidden_size, bias=False)
        self.rnn = StackedBidirectionalRNN(
            RecurrentSettings(cell=settings.output.cell), hidden_size, hidden_size, dropout
        )
        self.verdict = nn.Linear(state_size, 2)

    def forward(
        self,
        log_probs: Tensor,
        states: tuple[Tensor, Tensor, Tensor],
        similarity: Tensor,
        local_match_mask: Tensor,
        layouts: tuple[SequenceLayout, SequenceLayout],
    ) -> Tensor:
        """Return `log_probs`, [2, batch, context], with the null token rescored.

        `states` holds the encoded context, the encoded question and the modeled context. `layouts`
        holds the context's and the question's.
        """
        (context, question, modeled), (context_layout, question_layout) = states, layouts
        boundary_log_probs = _compute_boundary_log_probs(log_probs)  # [batch, context - 1]
        proximity = _compute_proximity_log_weights(boundary_log_probs)
        proximity = F.pad(proximity, (1, 0), value=_NULL_LOG_WEIGHT)
        logits = mask_logits(similarity + proximity[:, None], context_layout.mask[:, None])
        attention_weights = logits.softmax(2)  # [batch, question, context]
        # [batch, 1, context]
        answer_weights = F.pad(boundary_log_probs.exp(), (1, 0))[:, None].to(context.dtype)
        context = to_batch_first(context)
        attended = (attention_weights.to(context.dtype) @ context).transpose(0, 1)
        local_matches = answer_weights @ local_match_mask.to(context.dtype).mT
        local_matches = local_matches.permute(2, 0, 1) * _LOCAL_MATCH_SCALE  # [question, batch, 1]
        answer_states = [answer_weights @ context, answer_weights @ to_batch_first(modeled)]
        answer = torch.cat(answer_states, 2)[:, 0]
        features = torch.cat([question, attended, question * attended, local_matches], 2)
        encoded = self.rnn(F.relu(self.word(features) + self.answer(answer)), question_layout)
        pooled = encoded.masked_fill(~question_layout.mask.T[:, :, None], -torch.inf).amax(0)
        null_offsets = self.verdict(pooled).T.float()[:, :, None]  # [2, batch, 1]
        return (log_probs + F.pad(null_offsets, (0, log_probs.shape[2] - 1))).log_softmax(2)
