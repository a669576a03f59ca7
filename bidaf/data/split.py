"""A tokenized split, the input of training and evaluation."""

from functools import cached_property

import numpy as np

from bidaf.storage.assets import Asset

NULL_WORD_ID = 0  # Word id of the null token and of padding. Its text is empty.
UNALIGNED_INDEX = -1  # Start and end of an answer that was not located in its context.


class TokenizedSplit:
    """Paragraphs, each stored once, and their questions. Tokens are ids of this split's words.

    Positions count from 1, because position 0 is the null token. The span (0, 0) is "no answer".
    """

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        self.forms = asset.get_array("forms", 3)  # [word] -> exact, lowercase and stem ids
        self.tokens = asset.get_array("tokens")  # all paragraphs, then all questions
        self.characters = asset.get_array("characters", 2)  # [token] -> start, end in its text
        self.paragraph = asset.get_array("paragraph")  # [question]
        self.spans = asset.get_array("spans", 2)  # [question]
        self.plausible_start = asset.get_array("focus")  # [question] -> position, or 0 if none
        # [additional gold answer] -> question, start, end. Sorted by question.
        self.other_spans = (
            asset.get_array("other_spans", 3) if "other_spans" in asset else np.zeros((0, 3), int)
        )
        self.language: str = asset.meta["language"]
        self.article = asset.get_array("article")[self.paragraph]  # [question]
        bounds = asset.get_array("bounds")  # [text] -> index of its first token
        self.context_start = bounds[self.paragraph]
        self.context_length = bounds[self.paragraph + 1] - self.context_start
        question_bounds = bounds[len(asset.get_column("contexts")) :]
        self.question_start = question_bounds[:-1]
        self.question_length = np.diff(question_bounds)
        self._text_bounds = bounds

    def __len__(self) -> int:
        return len(self.paragraph)

    def _read_strings(self, name: str) -> list[str]:
        return list(self.asset.get_column(name).to_pylist())

    @cached_property
    def words(self) -> list[str]:
        """The text of each word id."""
        return self._read_strings("words")

    @cached_property
    def question_ids(self) -> list[str]:
        """The id of each question."""
        return self._read_strings("ids")

    @cached_property
    def questions(self) -> list[str]:
        """The text of each question."""
        return self._read_strings("questions")

    @cached_property
    def contexts(self) -> list[str]:
        """The text of each paragraph."""
        return self._read_strings("contexts")

    @cached_property
    def answers(self) -> list[list[str]]:
        """The gold answer texts of each question."""
        return list(self.asset.get_column("answers").to_pylist())

    @cached_property
    def word_counts(self) -> np.ndarray:
        """The occurrence count of each word id."""
        return np.bincount(self.tokens, minlength=len(self.forms))

    def get_token_id_lists(self) -> list[list[int]]:
        """Return the word ids of every paragraph and question."""
        return [text.tolist() for text in np.split(self.tokens, self._text_bounds[1:-1])]

    def get_char_offsets(self, question: int, start: int, end: int) -> tuple[int, int]:
        """Return the start and end character offsets of a token span in its context."""
        if start <= 0:
            return 0, 0
        base = self.context_start[question] - 1
        return int(self.characters[base + start, 0]), int(self.characters[base + end, 1])

    def get_span_text(self, question: int, start: int, end: int) -> str:
        """Return the substring of the context that a token span covers."""
        char_start, char_end = self.get_char_offsets(question, start, end)
        return self.contexts[self.paragraph[question]][char_start:char_end]
