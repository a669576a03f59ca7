import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from bidaf.data.collation import Collator
from bidaf.data.windows import make_sliding_windows
from bidaf.model.matching import Coverage, _compute_word_similarity, compute_local_match_mask
from tests.helpers import CPU, make_question, make_split

STEMS = {"build": "build", "Building": "build", "builds": "build", "red": "red", "x": "x"}
WORD_LISTS = st.lists(st.sampled_from(sorted(STEMS)), min_size=1, max_size=40)


def collate_pairs(*pairs):
    """Return a batch of (context words, question words) pairs."""
    split = make_split(
        *(make_question(" ".join(context), text=" ".join(question)) for context, question in pairs)
    )
    return Collator(split, {}, CPU)(make_sliding_windows(split, np.arange(len(split)), 400))


@given(st.lists(st.tuples(WORD_LISTS, WORD_LISTS), min_size=1, max_size=3))
def test_local_match_mask_is_true_within_eight_tokens_of_equal_stem(pairs):
    masks = compute_local_match_mask(collate_pairs(*pairs))
    for actual, (context, question) in zip(masks, pairs, strict=True):
        expected = torch.zeros_like(actual)
        for row, question_word in enumerate(question, 1):
            for position, context_word in enumerate(context, 1):
                is_match = STEMS[question_word] == STEMS[context_word]
                expected[row, max(position - 8, 0) : position + 9] |= is_match
        assert torch.equal(actual, expected)


def test_word_similarity_is_one_for_equal_stems_and_otherwise_cosine():
    batch = collate_pairs((["builds", "red"], ["Building", "x"]))
    vectors = torch.zeros(len(batch.forms), 2)
    vectors[batch.context.words[2]] = torch.tensor([3.0, 4.0])
    vectors[batch.question.words[2]] = torch.tensor([2.0, 0.0])
    expected = torch.zeros(len(batch.question.words), len(batch.context.words))
    expected[1, 1] = 1
    assert torch.equal(_compute_word_similarity(batch, None, torch.float32)[0], expected)
    expected[2, 2] = 0.6
    torch.testing.assert_close(_compute_word_similarity(batch, vectors, torch.float32)[0], expected)


def test_coverage_sums_only_unmasked_words_without_local_match():
    coverage = Coverage(3)
    torch.nn.init.zeros_(coverage.importance.weight)
    torch.nn.init.zeros_(coverage.importance.bias)
    local_match_mask = torch.tensor([[[True, False], [False, False], [False, False]]])
    output = coverage(torch.eye(3)[:, None], local_match_mask, torch.tensor([[True, True, False]]))
    assert output[:, 0].tolist() == [[0, 0.5, 0], [0.5, 0.5, 0]]
