"""Tokenizing questions into a split. Contexts are never modified."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import Stemmer

from bidaf.data.alignment import Span, is_at_offset, list_gold_texts, locate_answers
from bidaf.data.readers import MAX_QUESTION_TOKENS, describe_invalid_unicode
from bidaf.data.split import UNALIGNED_INDEX
from bidaf.data.types import Question
from bidaf.errors import UserError
from bidaf.storage.assets import Asset, to_arrow_array, to_arrow_strings

# spaCy's time is quadratic in the length of a chunk without whitespace, so long chunks are split.
_LONG_CHUNK = re.compile(r"\S{200}")
_WHITESPACE_CODE_POINTS = [code_point for code_point in range(0x3001) if chr(code_point).isspace()]


@functools.cache
def _load_pipeline(language: str) -> Any:
    import spacy

    try:
        return spacy.blank(language)
    except ImportError as error:
        raise UserError(f"data.language: spaCy cannot tokenize {language!r}. {error}") from error


def _stem_words(words: list[str], language: str) -> list[str]:
    try:
        return list(Stemmer.Stemmer(language, 0).stemWords(words))
    except KeyError:  # Snowball supports fewer languages than spaCy.
        return words


def _assign_ids(values: Sequence[str]) -> np.ndarray:
    """Return an id for each value. Equal values share an id, in order of first appearance."""
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(value, len(ids)) for value in values], np.int32)


def _split_into_chunks(text: str) -> list[str]:
    if _LONG_CHUNK.search(text):
        return re.findall(r"\S{1,200}", text)
    return text.split()


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def _tokenize_texts(
    texts: list[str], language: str
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct words, token ids, token character offsets and text boundaries.

    spaCy tokenizes each whitespace-separated chunk independently, so each distinct chunk is
    tokenized only once.
    """
    id_by_chunk: dict[str, int] = {}
    chunk_ids: list[int] = []
    chunk_bounds = [0]
    for text in texts:
        chunks = _split_into_chunks(text)
        chunk_ids += [id_by_chunk.setdefault(chunk, len(id_by_chunk)) for chunk in chunks]
        chunk_bounds.append(len(chunk_ids))
    tokenizer = _load_pipeline(language).tokenizer
    id_by_word = {"": 0}
    word_ids_by_chunk = [
        [id_by_word.setdefault(token.text, len(id_by_word)) for token in tokenizer(chunk)]
        for chunk in id_by_chunk
    ]
    chunk_lengths = np.array([len(word_ids) for word_ids in word_ids_by_chunk], np.int64)
    chunk_starts = np.cumsum(chunk_lengths) - chunk_lengths
    flat_word_ids = np.array([id_ for word_ids in word_ids_by_chunk for id_ in word_ids], np.int32)
    token_counts = chunk_lengths[chunk_ids]
    tokens = flat_word_ids[_concatenate_ranges(chunk_starts[chunk_ids], token_counts)]
    bounds = np.concatenate([[0], np.cumsum(token_counts)])[chunk_bounds]

    # The concatenated tokens are exactly the non-whitespace characters.
    code_points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    non_whitespace = np.flatnonzero(~np.isin(code_points, _WHITESPACE_CODE_POINTS, kind="table"))
    lengths = np.array([len(word) for word in id_by_word])[tokens]
    text_starts = np.cumsum([0] + [len(text) for text in texts[:-1]])
    starts = non_whitespace[np.cumsum(lengths) - lengths] - np.repeat(text_starts, np.diff(bounds))
    char_offsets = np.stack([starts, starts + lengths], 1).astype(np.int32)
    return list(id_by_word), tokens, char_offsets, bounds


def tokenize_questions(questions: Sequence[Question], language: str) -> Asset:
    """Return the asset that `TokenizedSplit` reads."""
    contexts = list(dict.fromkeys(question.context for question in questions))
    paragraph_ids = _assign_ids([question.context for question in questions])
    try:
        words, tokens, char_offsets, bounds = _tokenize_texts(
            contexts + [question.text for question in questions], language
        )
    except UnicodeEncodeError as error:
        raise UserError(f"Cannot tokenize: {describe_invalid_unicode(questions)}") from error
    question_lengths = np.diff(bounds[len(contexts) :])
    if question_lengths.max() > MAX_QUESTION_TOKENS:
        name = f"The question {questions[int(question_lengths.argmax())].id}".strip()
        raise UserError(f"{name} has over {MAX_QUESTION_TOKENS:,} tokens.")
    token_starts, token_ends = char_offsets.T.copy()

    def find_token_span(span: Span, paragraph_id: int) -> tuple[int, int]:
        paragraph = slice(bounds[paragraph_id], bounds[paragraph_id + 1])
        start = token_ends[paragraph].searchsorted(span[0], "right") + 1
        end = token_starts[paragraph].searchsorted(span[1])
        return int(start), int(end)

    spans = np.zeros((len(questions), 2), np.int32)
    plausible_starts = np.zeros(len(questions), np.int32)
    moved_ids, unaligned_ids = [], []
    other_spans: list[tuple[int, int, int]] = []
    labels_by_row = [
        tuple(dict.fromkeys(question.answers or filter(None, [question.plausible])))
        for question in questions
    ]
    character_spans = iter(
        locate_answers(
            [
                (answer, question.context)
                for question, labels in zip(questions, labels_by_row, strict=True)
                for answer in labels
            ]
        )
    )
    for row, (question, paragraph_id) in enumerate(
        zip(questions, paragraph_ids.tolist(), strict=True)
    ):
        located = [
            (find_token_span(span, paragraph_id), not is_at_offset(answer, question.context))
            for answer in labels_by_row[row]
            if (span := next(character_spans))
        ]
        if not question.answers:
            plausible_starts[row] = located[0][0][0] if located else 0
        elif located:
            spans[row], is_moved = located[0]
            other_spans += [(row, *other_span) for other_span, _ in located[1:]]
            if is_moved:
                moved_ids.append(question.id)
        else:
            spans[row] = UNALIGNED_INDEX
            unaligned_ids.append(question.id)

    lowercase_words = [word.lower() for word in words]
    stems = _stem_words(lowercase_words, language)
    forms = [np.arange(len(words)), _assign_ids(lowercase_words), _assign_ids(stems)]
    titles = {question.context: question.title for question in questions}
    gold_texts = list_gold_texts(questions)
    answers = to_arrow_strings(text for texts in gold_texts for text in texts)
    answer_bounds = np.cumsum([0, *map(len, gold_texts)])
    arrays = {
        "words": to_arrow_strings(words),
        "forms": np.stack(forms, 1).astype(np.int32),
        "tokens": tokens,
        "characters": char_offsets,
        "bounds": bounds.astype(np.int64),
        "contexts": to_arrow_strings(contexts),
        "article": _assign_ids([titles[context] or context for context in contexts]),
        "ids": to_arrow_strings([question.id for question in questions]),
        "questions": to_arrow_strings([question.text for question in questions]),
        "paragraph": paragraph_ids,
        "answers": pa.ListArray.from_arrays(
            to_arrow_array(answer_bounds), answers.cast(pa.string())
        ),
        "spans": spans,
        "focus": plausible_starts,
    }
    if other_spans:
        arrays["other_spans"] = np.array(other_spans, np.int32)
    return Asset.from_arrays(arrays, language=language, moved=moved_ids, unaligned=unaligned_ids)
