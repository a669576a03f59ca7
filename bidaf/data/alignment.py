"""Locating labelled answers in their contexts, whatever `answer_start` was counted in."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bidaf.data.types import Answer, Question

MAX_OFFSET_ERROR = 30  # In characters.
_CODE_UNIT_BYTES = {"utf-32-le": 4, "utf-8": 1, "utf-16-le": 2}

Span = tuple[int, int]  # Character offsets in the context. The end is exclusive.
_NormalForm = Literal["NFC", "NFD", "NFKC", "NFKD"] | None


def _normalize(text: str, normal_form: _NormalForm) -> str:
    return unicodedata.normalize(normal_form, text) if normal_form else text


def _convert_line_breaks(text: str, line_break: str | None) -> str:
    return text.replace("\r", "").replace("\n", line_break) if line_break else text


class _TextForm(NamedTuple):
    """A form that a labelling tool may have converted the context to. None means unchanged."""

    normal_form: _NormalForm
    line_break: str | None

    def convert(self, text: str) -> str:
        return _normalize(_convert_line_breaks(text, self.line_break), self.normal_form)


_TEXT_FORMS = [
    _TextForm(normal_form, line_break)
    for normal_form in (None, "NFC", "NFD", "NFKC", "NFKD")
    for line_break in (None, "\n", "\r\n")
]
_Convention = tuple[_TextForm, str]  # A text form, and the encoding whose code units are counted.


@functools.cache
def _compile_cluster_pattern() -> re.Pattern[str]:
    """Return a pattern of the smallest substrings that each `_TextForm` converts independently."""
    characters = map(chr, range(0x10000))
    marks = "".join(mark for mark in characters if unicodedata.category(mark).startswith("M"))
    # Hangul vowels and final consonants compose like marks, as do half-width voicing marks.
    return re.compile(f"\r\n|.[{marks}\u1160-\u11ff\uff9e\uff9f]*", re.DOTALL)


class _ContextView:
    """A context in other `forms`, all of which give the same `text`."""

    def __init__(self, context: str, text: str, forms: list[_TextForm]) -> None:
        self.context, self.text, self.forms = context, text, forms
        self._encoded_texts = {name: _encode(text, name) for name in _CODE_UNIT_BYTES}

    @functools.cached_property
    def _cluster_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets of the cluster boundaries in the context, and in `text`."""
        clusters = ["", *_compile_cluster_pattern().findall(self.context)]
        lengths = {cluster: len(self.forms[0].convert(cluster)) for cluster in set(clusters)}
        return np.cumsum(list(map(len, clusters))), np.cumsum(list(map(lengths.get, clusters)))

    def map_to_context(self, start: int, answer: str) -> Span | None:
        """Return the span of the context that became `answer`, which is at `start` in `text`."""
        if self.text == self.context:
            return start, start + len(answer)
        context_bounds, bounds = self._cluster_bounds
        indices = bounds.searchsorted(start, "right") - 1, bounds.searchsorted(start + len(answer))
        span_start, span_end = context_bounds.take(indices, mode="clip").tolist()
        is_same = self.forms[0].convert(self.context[span_start:span_end]) == answer
        return (span_start, span_end) if is_same else None

    def match_at(self, start: int, encoding: str, spellings: list[str]) -> Span | None:
        """Return the span of the first of `spellings` that is at the code unit `start`."""
        encoded_text = self._encoded_texts[encoding]
        byte_offset = start * _CODE_UNIT_BYTES[encoding]
        for spelling in spellings:
            if encoded_text.startswith(_encode(spelling, encoding), byte_offset):
                prefix = encoded_text[:byte_offset].decode(encoding, "surrogatepass")
                return self.map_to_context(len(prefix), spelling)
        return None


def _encode(text: str, encoding: str) -> bytes:
    return text.encode(encoding, "surrogatepass")


def _build_views(context: str) -> list[_ContextView]:
    """Return the distinct forms of `context`, the unchanged one first."""
    forms_by_text: dict[str, list[_TextForm]] = {}
    normalize = functools.cache(_normalize)  # Most contexts have no line break.
    for form in _TEXT_FORMS:
        text = normalize(_convert_line_breaks(context, form.line_break), form.normal_form)
        forms_by_text.setdefault(text, []).append(form)
    return [_ContextView(context, text, forms) for text, forms in forms_by_text.items()]


def _list_spellings(text: str) -> list[str]:
    """Return `text` in each form, unchanged first, and then without surrounding whitespace."""
    spellings = dict.fromkeys(form.convert(text) for form in _TEXT_FORMS)
    return list(filter(None, dict.fromkeys([*spellings, *map(str.strip, spellings)])))


def _find_nearby(start: int, spellings: list[str], context: str) -> Span | None:
    for distance, spelling in itertools.product(range(1, MAX_OFFSET_ERROR + 1), spellings):
        for offset in start - distance, start + distance:
            if offset >= 0 and context.startswith(spelling, offset):
                return offset, offset + len(spelling)
    return None


def _find_unique_offset(text: str, context: str) -> int | None:
    """Return the offset of the only occurrence of `text`, or of the only whole-word one."""
    if context.find(text, (offset := context.index(text)) + len(text)) < 0:
        return offset
    pattern = rf"(?<!\w){re.escape(text)}(?!\w)"
    matches = list(itertools.islice(re.finditer(pattern, context), 2))
    return matches[0].start() if len(matches) == 1 else None


def _find_unique(spellings: list[str], views: list[_ContextView]) -> Span | None:
    for view, spelling in itertools.product(views, spellings):
        if spelling in view.text:
            offset = _find_unique_offset(spelling, view.text)
            return None if offset is None else view.map_to_context(offset, spelling)
    return None


def _find_candidates(answer: Answer, views: list[_ContextView]) -> dict[Span, list[_Convention]]:
    """Return the spans that `answer` may denote, each with the conventions that lead to it."""
    spellings, span = _list_spellings(answer.text), None
    candidates: dict[Span, list[_Convention]] = {}
    if answer.start is not None and answer.start >= 0:
        for view, encoding in itertools.product(views, _CODE_UNIT_BYTES):
            if span := view.match_at(answer.start, encoding, spellings):
                candidates.setdefault(span, []).extend((form, encoding) for form in view.forms)
        if candidates:
            return candidates
        span = _find_nearby(answer.start, spellings, views[0].context)
    span = span or _find_unique(spellings, views)
    return {span: []} if span else {}


def is_at_offset(answer: Answer, context: str) -> bool:
    """Return True if the answer's text is at its `start`, counted in characters."""
    return answer.start is not None and answer.start >= 0 and context.startswith(*answer)


def locate_answers(labels: Sequence[tuple[Answer, str]]) -> list[Span | None]:
    """Return the span of each (answer, context), or None if the answer is absent or ambiguous.

    If conventions of counting lead to different occurrences, the one that explains the most
    answers of `labels` decides.
    """
    spans: list[Span | None] = [None] * len(labels)
    indices_by_context: dict[str, list[int]] = {}
    for index, (answer, context) in enumerate(labels):
        if answer.start is not None and is_at_offset(answer, context):
            spans[index] = answer.start, answer.start + len(answer.text)
        else:
            indices_by_context.setdefault(context, []).append(index)
    votes: Counter[_Convention] = Counter()
    disputed_candidates = {}
    for context, indices in indices_by_context.items():
        views = _build_views(context)
        for index in indices:
            candidates = _find_candidates(labels[index][0], views)
            votes.update(itertools.chain.from_iterable(candidates.values()))
            if len(candidates) == 1:
                (spans[index],) = candidates
            elif candidates:
                disputed_candidates[index] = candidates
    for index, candidates in disputed_candidates.items():
        scores = Counter(
            {span: max(map(votes.__getitem__, keys)) for span, keys in candidates.items()}
        )
        (best_span, best_score), (_, second_score) = scores.most_common(2)
        spans[index] = best_span if best_score > second_score else None
    return spans


def list_gold_texts(questions: Sequence[Question]) -> list[list[str]]:
    """Return the texts that score as correct for each question.

    Those are its answers, and the context's spelling of any that is in another Unicode form, as
    a prediction is a slice of the context.
    """
    gold_texts = [[answer.text for answer in question.answers or ()] for question in questions]
    absent_answers = [
        (index, answer)
        for index, question in enumerate(questions)
        for answer in question.answers or ()
        if not is_at_offset(answer, question.context) and answer.text not in question.context
    ]
    spans = locate_answers([(answer, questions[index].context) for index, answer in absent_answers])
    for (index, answer), span in zip(absent_answers, spans, strict=True):
        if span and (text := questions[index].context[slice(*span)]).split() != answer.text.split():
            gold_texts[index].append(text)
    return gold_texts
