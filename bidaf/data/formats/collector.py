"""Collecting the rows of a source into one question per id."""

from collections import Counter

from bidaf.data.formats.rows import Row, has_single_answer
from bidaf.data.types import Answer, Question
from bidaf.errors import UserError, format_first_items
from bidaf.log import get_logger

logger = get_logger(__name__)


class QuestionCollector:
    """Generates missing ids, and merges rows that each have a part of a question's answers."""

    def __init__(self, source: str, *, labelled: bool) -> None:
        self._source, self._labelled = source, labelled
        self._row_count = self._generated_id_count = 0
        self._questions: list[Question] = []
        self._unannotated_questions: list[Question] = []
        self._contexts: dict[str, str] = {}  # A flat file repeats them, and one copy is retained.
        self._index_by_partial_question: dict[tuple[str, str, str], int] = {}
        self._more_answers_by_index: dict[int, list[Answer]] = {}
        self._document_id_by_index: dict[int, object] = {}

    def assign_id(self, row: Row) -> None:
        """Number `row` if the source has no ids. The prefix keeps it from matching an index."""
        self._row_count += 1
        if "id" not in row.fields and self._generated_id_count == self._row_count - 1:
            self._generated_id_count += 1
            row.fields["id"] = f"row-{self._row_count}"
        elif self._generated_id_count:
            raise UserError(f"{self._source}: question 1 has no 'id', unlike later questions.")

    def add_question(self, question: Question, row: Row) -> None:
        """Add the `question` that was parsed from `row`."""
        context = self._contexts.setdefault(question.context, question.context)
        if context is not question.context:
            question = question._replace(context=context)
        if self._labelled and row.is_unannotated:
            self._unannotated_questions.append(question)
            return
        index = len(self._questions)
        if row.is_partial or has_single_answer(row, question):
            first_index = self._index_by_partial_question.setdefault(question[:3], index)
            if first_index != index:
                more_answers = self._more_answers_by_index.setdefault(first_index, [])
                more_answers += question.answers or ()
                return
        if "document_id" in row.fields:
            self._document_id_by_index[index] = row.fields["document_id"]
        self._questions.append(question)

    def build_questions(self) -> list[Question]:
        """Return the questions, and warn of generated ids and of excluded tasks."""
        questions = self._questions.copy()
        for index, more_answers in self._more_answers_by_index.items():
            if answers := (*(questions[index].answers or ()), *more_answers):
                questions[index] = questions[index]._replace(answers=answers)
        # Haystack's annotation tool has one id for a question that is asked of every document.
        id_counts = Counter(questions[index].id for index in self._document_id_by_index)
        for index, document_id in self._document_id_by_index.items():
            if id_counts[id_ := questions[index].id] > 1:
                questions[index] = questions[index]._replace(id=f"{id_}-{document_id}")
        if self._generated_id_count:
            logger.warning(f"{self._source} has no id field, so its ids are row-1, row-2, ...")
        if questions and self._unannotated_questions:
            ids = [question.id for question in self._unannotated_questions]
            logger.warning(
                f"{self._source}: {len(ids):,} tasks were skipped or have no annotation, and are "
                f"excluded ({format_first_items(ids)})"
            )
        return questions or self._unannotated_questions
