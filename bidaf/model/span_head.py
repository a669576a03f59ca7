"""The output layer, which predicts the answer's start and end positions."""

import torch
from torch import Tensor, nn

from bidaf.model.attention import mask_logits
from bidaf.model.dropout import Dropout
from bidaf.model.recurrent import StackedBidirectionalRNN
from bidaf.model.settings import ModelSettings
from bidaf.ops.rnn.layout import SequenceLayout


def renormalize_without_null(log_probs: Tensor) -> Tensor:
    """Return `log_probs` without position 0, the null token, renormalized over the others."""
    # The clamp avoids NaN for an empty context, in which every other position is -inf.
    return log_probs[..., 1:].clamp(min=-1e4).log_softmax(-1)


class NoAnswerHead(nn.Module):
    """Predicts the null token's logits from the expected states at the start and the end."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(3 * input_size, input_size), nn.ReLU(), nn.Linear(input_size, 2)
        )

    def forward(self, logits: Tensor, start_states: Tensor, end_states: Tensor) -> Tensor:
        """Return `logits`, [2, batch, time], with position 0 replaced."""
        weights = logits.softmax(2).to(start_states.dtype)[:, :, None]  # [2, batch, 1, time]
        pooled_start = (weights[0] @ start_states.transpose(0, 1))[:, 0]
        pooled_end = (weights[1] @ end_states.transpose(0, 1))[:, 0]
        null_logits = self.network(torch.cat([pooled_start, pooled_end, start_states[0]], 1)).T
        return torch.cat([null_logits[:, :, None].float(), logits[:, :, 1:]], 2)


class SpanHead(nn.Module):
    """Scores start positions from the modeling layer, and end positions after one more RNN."""

    def __init__(
        self, settings: ModelSettings, attended_size: int, modeled_size: int, dropout: Dropout
    ) -> None:
        super().__init__()
        self.rnn = StackedBidirectionalRNN(settings.output, modeled_size, settings.hidden, dropout)
        # A softmax is invariant to a bias, so these have none.
        self.from_attention = nn.Linear(attended_size, 2, bias=False)
        self.start = nn.Linear(modeled_size, 1, bias=False)
        self.end = nn.Linear(self.rnn.output_size, 1, bias=False)
        self.no_answer = NoAnswerHead(modeled_size) if settings.no_answer_head else None

    def forward(self, attended: Tensor, modeled: Tensor, layout: SequenceLayout) -> Tensor:
        """Return the start and end log-probabilities, [2, batch, time], in float32."""
        end_states = self.rnn(modeled, layout)
        logits = self.from_attention(attended)
        logits = logits + torch.cat([self.start(modeled), self.end(end_states)], 2)
        logits = mask_logits(logits.permute(2, 1, 0), layout.mask)  # [2, batch, time]
        if self.no_answer is not None:
            logits = self.no_answer(logits, modeled, end_states)
        return logits.log_softmax(2)
