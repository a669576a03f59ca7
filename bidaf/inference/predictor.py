"""Answering questions with an exported model, or with a run's best trial."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, overload

import torch

from bidaf.data.collation import Collator
from bidaf.data.split import TokenizedSplit
from bidaf.data.types import Question
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.errors import UserError
from bidaf.inference.answers import AnswerOptions, Prediction, Span
from bidaf.inference.decoding import ScoredSpan, SpanLogProbs, SpanPredictions, average_log_probs
from bidaf.inference.inputs import ContextInputs, QuestionInputs, parse_question, parse_questions
from bidaf.inference.model_manifest import ModelManifest
from bidaf.inference.sliding_window import compute_log_probs
from bidaf.model.bidaf import BiDAF
from bidaf.runtime.device import resolve_device
from bidaf.runtime.state_dicts import load_state_dict_file
from bidaf.storage.assets import AssetStore
from bidaf.storage.directory import Directory
from bidaf.storage.locations import PathOrUri

# Bounds the memory use. A context is counted once for each of its questions.
_CHUNK_CHARACTER_COUNT = 10_000_000


def _iterate_chunks(questions: Iterable[Question]) -> Iterator[list[Question]]:
    chunk: list[Question] = []
    character_count = 0
    for question in questions:
        chunk.append(question)
        character_count += len(question.context) + len(question.text)
        if character_count >= _CHUNK_CHARACTER_COUNT:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk


class Predictor:
    """Loads a model once, and answers any number of questions with it.

    It is callable with the inputs of Transformers' question-answering pipeline, and with the
    options of `ask`:

    - `predictor(question, context)` or `predictor({"question": ..., "context": ...})` returns what
      `ask` returns.
    - `predictor([{"question": ..., "context": ...}, ...])`, or `predictor(question=[...],
      context=...)` with one context or a list of them, returns a list with one such result for each
      question. The questions are batched.

    Args:
        model: The path or URI of an exported model, or of a run, whose best trial is then used.
        device: `"cpu"` or `"cuda"`. The default is a GPU if one is available.
        manifest: A manifest to use instead of the directory's `model.json`.

    Attributes:
        manifest: The model's members, no-answer threshold and language.
        device: The `torch.device` that the model runs on.

    Raises:
        UserError: `model` is not a model, a file is corrupt, or a required plugin is not loaded.
    """

    def __init__(
        self, model: PathOrUri, device: str | None = None, *, manifest: ModelManifest | None = None
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise UserError(f"model must be a path or a URI; got {type(model).__name__}.")
        directory = Directory(model)
        self.manifest = manifest or ModelManifest.load(directory)
        self.device = resolve_device(None if device is None else str(device))
        load_asset = cache(AssetStore(directory).get)
        self._networks: list[BiDAF] = []
        for member in self.manifest.members:
            resources = EmbeddingResources.from_assets(
                {role: load_asset(key) for role, key in member.assets.items()}
            )
            try:
                with torch.random.fork_rng(devices=[]):
                    network = BiDAF(member.parse_model_settings(directory), resources)
            except OSError as error:
                raise UserError(f"A plugin of {directory} cannot read its file: {error}") from error
            network.load_state_dict(load_state_dict_file(directory, member.weights_file))
            self._networks.append(network.to(self.device))
        self._max_answer = max(network.max_answer for network in self._networks)

    def predict_log_probs(self, split: TokenizedSplit) -> SpanLogProbs:
        """Return the start and end log-probabilities for `split`, averaged over the members."""

        def run_network(network: BiDAF) -> SpanLogProbs:
            features = network.embedder.compute_features(split.words)
            return compute_log_probs(network, Collator(split, features, self.device))

        weights = [member.weight for member in self.manifest.members]
        return average_log_probs(
            zip(map(run_network, self._networks), weights, strict=True), self.manifest.combine
        )

    def predict_spans(self, split: TokenizedSplit) -> SpanPredictions:
        """Return the best non-null span of each question in `split`."""
        return self.predict_log_probs(split).decode_best_spans(self._max_answer)

    def _decode_spans(
        self, split: TokenizedSplit, top_k: int | None
    ) -> Iterator[tuple[list[ScoredSpan], float]]:
        """Return each question's best non-null spans, and the score of its null span."""
        if top_k:
            log_probs = self.predict_log_probs(split)
            top_spans = log_probs.decode_top_spans(self._max_answer, top_k)
            return zip(top_spans, log_probs.null_scores.tolist(), strict=True)
        columns = (array.tolist() for array in vars(self.predict_spans(split)).values())
        return (
            ([(start, end, score)] if start else [], null_score)
            for start, end, score, null_score in zip(*columns, strict=True)
        )

    def _iterate_answers(
        self, questions: Iterable[Question], options: AnswerOptions
    ) -> Iterator[Any]:
        from bidaf.data.tokenization import tokenize_questions

        for chunk in _iterate_chunks(questions):
            split = TokenizedSplit(tokenize_questions(chunk, self.manifest.language))
            for row, (token_spans, null_score) in enumerate(
                self._decode_spans(split, options.top_k)
            ):
                spans = []
                for *positions, score in token_spans:
                    start, end = split.get_char_offsets(row, *positions)
                    span = Span(chunk[row].context[start:end], start, end, math.exp(score))
                    spans.append((span, score))
                answers = options.rank_answers(spans, null_score, self.manifest.threshold)
                yield answers if options.top_k else answers[0]

    @overload
    def ask(
        self, question: str, context: str, *, top_k: int, **options: Any
    ) -> list[Prediction]: ...
    @overload
    def ask(self, question: str, context: str, **options: Any) -> Prediction: ...
    def ask(self, question: str | None = None, context: str | None = None, **options: Any) -> Any:
        """Answer one question.

        Args:
            question: The question text.
            context: The text that may contain the answer. A long one is processed in
                overlapping windows.
            options: These keyword arguments:

                - `top_k`: return a list of up to this many answers, best first. No answer is one
                  of them, and precedes the first span that the threshold rejects.
                - `threshold`: predict no answer if `no_answer_probability` exceeds this, from 0
                  to 1. The default is the threshold that was tuned on dev.
                - `always_answer`: never predict no answer, unless the context is blank.

        Returns:
            A `Prediction`, whose `text` is empty for no answer. With `top_k`, a list of them,
            whose first is that same prediction.

        Raises:
            UserError: An argument is invalid, or `question` or `context` exceeds the length limit.
        """
        return next(self.predict(parse_question(question, context), **options))

    def predict(
        self, questions: QuestionInputs | None = None, context: ContextInputs = None, **options: Any
    ) -> Iterator[Any]:
        """Answer many questions lazily, in batches.

        Args:
            questions: Dicts with the keys `question` and `context`, `Question` objects, or strings.
                They are consumed in chunks, so a generator may yield more than fits in memory.
            context: For strings, the context that they share, or a list with one for each.
            options: `top_k`, `threshold` or `always_answer`, as for `ask`.

        Returns:
            A lazy iterator with what `ask` returns for each question, in input order.
        """
        parsed = parse_questions(questions, context)
        return self._iterate_answers(
            [parsed] if isinstance(parsed, Question) else parsed, AnswerOptions.parse(options)
        )

    def __call__(
        self, question: QuestionInputs | None = None, context: ContextInputs = None, **options: Any
    ) -> Any:
        """Return what `ask` returns for a single input, or a list of that for a collection."""
        parsed = parse_questions(question, context)
        answers = self.predict(parsed, **options)
        return next(answers) if isinstance(parsed, Question) else list(answers)
