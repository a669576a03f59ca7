"""Random data with SQuAD's size distribution, for timing a model without the real data."""

from collections.abc import Iterable

import numpy as np

from bidaf.data.settings import SubwordVocabularySettings
from bidaf.data.split import TokenizedSplit
from bidaf.data.subwords import build_subwords
from bidaf.data.types import Answer, Question
from bidaf.data.vocabulary import Vocabulary, WordVectors
from bidaf.storage.assets import Asset

_VOCAB_SIZE, _QUESTIONS_PER_PARAGRAPH, _PARAGRAPHS_PER_ARTICLE = 30_000, 7, 40
_LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))


def generate_dummy_questions(count: int, seed: int = 0) -> list[Question]:
    """Return questions of Zipf-distributed words. Mean lengths: context 138 tokens, question 11."""
    rng = np.random.default_rng(seed)
    strings = _LETTERS[rng.integers(26, size=(_VOCAB_SIZE, 12))].view("<U12")[:, 0]
    lengths = rng.integers(3, 12, _VOCAB_SIZE)
    words = np.array([string[:length] for string, length in zip(strings, lengths, strict=True)])

    def sample_tokens(median_length: float, sigma: float) -> list[str]:
        length = max(4, int(median_length * rng.lognormal(0, sigma)))
        return list(words[(_VOCAB_SIZE ** rng.random(length)).astype(int) - 1])

    questions = []
    for index in range(count):
        paragraph_index, index_in_paragraph = divmod(index, _QUESTIONS_PER_PARAGRAPH)
        if index_in_paragraph == 0:
            tokens = sample_tokens(128, 0.4)
            context = " ".join(tokens)
        start = int(rng.integers(1, len(tokens) - 2))
        answer = Answer(" ".join(tokens[start : start + 3]), len(" ".join(tokens[:start])) + 1)
        title = str(paragraph_index // _PARAGRAPHS_PER_ARTICLE)
        answers = () if index % 3 == 2 else (answer,)
        text = " ".join(sample_tokens(11, 0.3))
        questions.append(Question(f"{seed}-{index}", text, context, title, answers))
    return questions


def build_dummy_embedding_assets(
    train: TokenizedSplit, vector_names: Iterable[str], dim: int
) -> dict[str, Asset]:
    """Return assets by role, with random vectors that take as much compute as real ones."""
    words = train.words[1:]
    table = np.random.default_rng(0).standard_normal((len(words), dim), np.float32)
    vectors = WordVectors.build_asset(words, table, table.mean(0), "random")
    return {
        "vocabulary": Vocabulary.build_asset(train),
        "subwords": build_subwords(SubwordVocabularySettings(), train),
        **{f"vectors.{name}": vectors for name in vector_names},
    }
