"""Reading the questions of a source, in any format of `bidaf.data.formats`."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bidaf.data.downloads import resolve_or_download
from bidaf.data.formats.collector import QuestionCollector
from bidaf.data.formats.content import SizeLimit
from bidaf.data.formats.documents import read_documents
from bidaf.data.formats.layouts import iter_rows
from bidaf.data.formats.rows import QUESTION_COLUMNS, Row, parse_question
from bidaf.data.formats.shards import Shard, list_shards
from bidaf.data.source_specs import SQUAD_DEV, SQUAD_TEST, SourceKind, parse_source
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.data.types import Question
from bidaf.errors import UserError, format_first_items
from bidaf.storage.locations import PathOrUri

MAX_CONTEXT_CHARACTERS = 5_000_000
MAX_QUESTION_WORDS, MAX_QUESTION_TOKENS, MAX_QUESTION_CHARACTERS = 500, 1000, 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")

# The articles of the official dev file that form `squad-v2/dev`, as in the reproduced papers.
# The other articles form `squad-v2/test`.
DEV_ARTICLE_TITLES = frozenset(
    {
        "1973_oil_crisis",
        "Computational_complexity_theory",
        "European_Union_law",
        "Force",
        "French_and_Indian_War",
        "Harvard_University",
        "Huguenot",
        "Immune_system",
        "Imperialism",
        "Islamism",
        "Normans",
        "Packet_switching",
        "Scottish_Parliament",
        "Steam_engine",
        "Warsaw",
        "Yuan_dynasty",
    }
)


def read_questions(source: PathOrUri, *, labelled: bool) -> list[Question]:
    """Return the questions of a file, directory, glob or built-in name, ready to be tokenized.

    `labelled` requires an answers field.
    """
    questions = read_unvalidated_questions(source, labelled=labelled)
    if message := describe_invalid_unicode(questions):
        raise UserError(f"{source}: {message}")
    return questions


def _list_files(source: str) -> list[Shard]:
    if parse_source(source).kind is SourceKind.DOWNLOAD:
        return [Shard(str(resolve_or_download(source)))]
    shards = list_shards(source)
    if len(shards) > 1:
        SizeLimit(source).check_file(Path(shard.path).stat().st_size for shard in shards)
    return shards


def _parse_row(row: Row, path: str, number: int, *, labelled: bool) -> Question:
    try:
        question = parse_question(row, labelled=labelled)
        check_input_lengths(question.text, question.context)
    except (KeyError, ValueError, RecursionError) as error:
        cause = f"is malformed: {error}"
        if isinstance(error, KeyError):
            cause = f"has no {error}"
            if error.args[0] not in row.fields:
                cause += f". Its fields are {format_first_items(row.fields, 12)}"
        id_ = row.fields.get("id")
        id_label = f"id {id_}, " if isinstance(id_, str | int) and id_ != "" else ""
        raise UserError(f"{path}: question {number} {cause} ({id_label}{row.location}).") from error
    return question


def _parse_source(source: str, *, labelled: bool) -> list[Question]:
    collector, size_limit = QuestionCollector(source, labelled=labelled), SizeLimit(source)
    for path, title in _list_files(source):
        rows = iter_rows(read_documents(path, size_limit, QUESTION_COLUMNS), path)
        for number, row in enumerate(rows, 1):
            if title:
                row.fields.setdefault("title", title)
            collector.assign_id(row)
            collector.add_question(_parse_row(row, path, number, labelled=labelled), row)
    return collector.build_questions()


def read_unvalidated_questions(source: PathOrUri, *, labelled: bool) -> list[Question]:
    """Like `read_questions`, but allow invalid Unicode, which does not prevent scoring."""
    name = str(source)
    if parse_source(name).kind is SourceKind.SYNTHETIC:
        return generate_synthetic_split(name)
    questions = _parse_source(name, labelled=labelled)
    if name in (SQUAD_DEV, SQUAD_TEST):
        is_dev = name == SQUAD_DEV
        questions = [
            question for question in questions if (question.title in DEV_ARTICLE_TITLES) == is_dev
        ]
    if not questions:
        raise UserError(f"{name} contains no questions.")
    check_unique_ids((question.id for question in questions), name)
    if labelled:
        _check_labelled(questions, name)
    return questions


def _check_labelled(questions: list[Question], source: str) -> None:
    hint = "The file can be used with predict, but not for training or evaluation."
    if unlabelled_ids := [question.id for question in questions if question.answers is None]:
        raise UserError(
            f"{source}: {len(unlabelled_ids)} questions have no answers field "
            f"({format_first_items(unlabelled_ids)}), such as answers or answer. {hint}"
        )
    if not any(question.answers for question in questions):
        raise UserError(f"{source}: no question has an answer. {hint}")


def describe_invalid_unicode(questions: Iterable[Question]) -> str | None:
    """Return a message about the first question that has an unpaired surrogate, if any has."""
    previous_context = ""
    for id_, text, context, _, answers, _ in questions:
        new_context = "" if context is previous_context else context
        previous_context = context
        fields = [("id", id_), ("text", text), ("context", new_context)]
        for name, value in fields + [("answer", answer.text) for answer in answers or ()]:
            if not value.isascii() and (match := _SURROGATE.search(value)):
                question_name = f"question {id_.encode(errors='backslashreplace').decode()}"
                return (
                    f"the {name} of {question_name.strip()} has an unpaired surrogate, "
                    f"{match[0]!a}, at character {match.start()}. Remove it."
                )
    return None


def check_unique_ids(ids: Iterable[str], location: PathOrUri) -> None:
    """Raise a UserError that names `location` if `ids` contains duplicates."""
    if duplicate_ids := [id_ for id_, count in Counter(ids).items() if count > 1]:
        raise UserError(
            f"{location}: {len(duplicate_ids)} question ids occur more than once: "
            f"{format_first_items(duplicate_ids)}"
        )


def check_input_lengths(question: str, context: str) -> None:
    """Raise a ValueError if `question` or `context` exceeds its length limit."""
    if len(context) > MAX_CONTEXT_CHARACTERS:
        raise ValueError(f"the context has over {MAX_CONTEXT_CHARACTERS:,} characters")
    # One question of SQuAD's training set is padded with over 25,000 spaces.
    if len(question.strip()) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"the question has over {MAX_QUESTION_CHARACTERS:,} characters")
    if len(question) > MAX_QUESTION_WORDS and len(question.split()) > MAX_QUESTION_WORDS:
        raise ValueError(f"the question has over {MAX_QUESTION_WORDS} words")
