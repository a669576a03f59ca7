"""Prediction files: writing them with a model, and scoring them."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

from bidaf.data.alignment import list_gold_texts
from bidaf.data.formats.predictions import (
    get_best_text,
    parse_prediction_records,
    read_prediction_pairs,
)
from bidaf.data.formats.rows import is_quac_no_answer
from bidaf.data.formats.shards import list_shards
from bidaf.data.readers import check_unique_ids, read_questions, read_unvalidated_questions
from bidaf.data.types import Question
from bidaf.errors import UserError, format_first_items
from bidaf.formatting import escape_csv_formula
from bidaf.inference.answers import AnswerOptions, format_ranked_answers, get_first_answer
from bidaf.inference.metrics import UNSPACED_CHARACTER, UNSPACED_LANGUAGES, QuestionScores
from bidaf.log import get_logger
from bidaf.storage.locations import PathOrUri
from bidaf.storage.outputs import OutputFile, check_distinct, get_format_suffix

logger = get_logger(__name__)

_CSV_HEADER = ["Id", "Predicted"]


def format_predictions_csv(texts: Mapping[str, str]) -> str:
    """Return the answer `texts`, by question id, as CSV with the columns `Id,Predicted`."""
    content = io.StringIO()
    for row in (_CSV_HEADER, *texts.items()):
        # The reader skips the leading spaces of an unquoted cell.
        must_quote = row[0].startswith(" ")
        writer = csv.writer(content, quoting=csv.QUOTE_ALL if must_quote else csv.QUOTE_MINIMAL)
        # Scoring drops punctuation, so the quote that escapes a formula does not change a score.
        writer.writerow(map(escape_csv_formula, row))
    return content.getvalue()


def predict(
    model: PathOrUri,
    data: PathOrUri,
    out: PathOrUri | None = None,
    *,
    no_answer_out: PathOrUri | None = None,
    device: str | None = None,
    force: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Answer every question of a dataset, and optionally write the predictions to a file.

    Args:
        model: The path or URI of an exported model, or of a run, whose best trial is then used.
        data: A file, directory or glob of questions, or a dataset name such as
            `"squad-v2/dev"`. It needs no gold answers.
        out: The output file. It gets the official JSON, `{"ID": "ANSWER", ...}`, or the columns
            `Id,Predicted` if its name ends in `.csv`. By default nothing is written.
        no_answer_out: A JSON file for each question's no-answer probability, as the official
            evaluation script reads it.
        device: `"cpu"` or `"cuda"`. The default is a GPU if one is available.
        force: Overwrite an existing file that is not this function's unmodified output.
        options: `top_k`, `threshold` or `always_answer`, as for `Predictor.ask`. With `top_k`,
            `out` gets a JSON list of answers for each id, of which `evaluate` scores the first.

    Returns:
        A `Prediction` for each question id, in input order, or with `top_k` a list of them.
    """
    top_k = AnswerOptions.parse(options).top_k
    if top_k and out and get_format_suffix(out) == ".csv":
        raise UserError(f"{out}: CSV has one answer for each id. With top_k, use a .json file.")
    data_paths = [shard.path for shard in list_shards(str(data))]
    check_distinct(filter(None, (*data_paths, out, no_answer_out)))
    output, no_answer_output = (
        OutputFile(location, "predictions", force) if location else None
        for location in (out, no_answer_out)
    )
    questions = read_questions(data, labelled=False)
    from bidaf.inference.predictor import Predictor

    answers = Predictor(model, device).predict(questions, **options)
    predictions = dict(zip((question.id for question in questions), answers, strict=True))
    if output and top_k:
        output.write(format_ranked_answers(predictions))
    elif output:
        texts = {id_: prediction.text for id_, prediction in predictions.items()}
        output.write(
            format_predictions_csv(texts)
            if get_format_suffix(output.location) == ".csv"
            else json.dumps(texts, indent=0)
        )
    if no_answer_output:
        probabilities = {
            id_: get_first_answer(prediction).no_answer_probability
            for id_, prediction in predictions.items()
        }
        no_answer_output.write(json.dumps(probabilities, indent=0))
    return predictions


def _collect_texts(
    predictions: PathOrUri | Mapping[str, Any] | list[Any], questions: list[Question]
) -> dict[str, str]:
    """Return the predicted text by question id."""
    name = "predictions"
    if isinstance(predictions, Mapping):
        pairs = [(str(id_), prediction) for id_, prediction in predictions.items()]
    elif isinstance(predictions, list):
        try:
            pairs = parse_prediction_records(predictions)
        except ValueError as error:
            raise UserError(f"{name}: {error}.") from error
    else:
        name = str(predictions)
        pairs = read_prediction_pairs(predictions, [question.id for question in questions])
    check_unique_ids((id_ for id_, _ in pairs), name)
    texts = {id_: get_best_text(prediction) for id_, prediction in pairs}
    if invalid_ids := [id_ for id_, text in texts.items() if not isinstance(text, str)]:
        raise UserError(
            f'{name}: a prediction must be a string, with "" for no answer. Invalid ids: '
            f"{format_first_items(invalid_ids)}"
        )
    return texts | {
        question.id: ""
        for question in questions
        if is_quac_no_answer(texts.get(question.id, ""), question.context)
    }


def evaluate(
    data: PathOrUri,
    predictions: PathOrUri | Mapping[str, Any] | list[Any],
    *,
    language: str | None = None,
) -> dict[str, float]:
    """Score predictions by the official SQuAD 2.0 rules. A missing prediction scores 0.

    Args:
        data: A file, directory or glob of questions with gold answers, or a dataset name such as
            `"squad-v2/dev"`.
        predictions: A file of predictions, a mapping from question id to answer text or to
            `Prediction`, or a list of `{"id": ..., "prediction_text": ...}`. An empty text means
            no answer.
        language: The language code of the texts. The default is `"en"`. A language that is
            written without spaces, such as `"zh"`, is scored by character.

    Returns:
        The metrics by name. Scores are in percent.

        - `exact`, `f1`, `total`: exact match, F1 and question count over all questions.
        - `HasAns_exact`, `HasAns_f1`, `HasAns_total`: the same over the answerable questions,
          if there are any.
        - `NoAns_exact`, `NoAns_f1`, `NoAns_total`: the same over the unanswerable questions,
          if there are any.
        - `AvNA`: the accuracy of the decision between answer and no answer.
        - `missing`: the number of questions that have no prediction.
    """
    questions = read_unvalidated_questions(data, labelled=True)
    texts = _collect_texts(predictions, questions)
    missing_ids = [question.id for question in questions if question.id not in texts]
    if len(missing_ids) == len(questions):
        raise UserError(
            f"No prediction has the id of a question in {data}, such as {missing_ids[0]}."
        )
    if missing_ids:
        logger.warning(
            f"{len(missing_ids):,} questions have no prediction, and count as wrong: "
            f"{format_first_items(missing_ids)}"
        )
    if unknown_id_count := len(texts) - len(questions) + len(missing_ids):
        logger.warning(f"{unknown_id_count:,} predictions have an id that is not in {data}.")
    gold_answers = list_gold_texts(questions)
    first_answers = [answers[0] for answers in gold_answers if answers]
    unspaced_count = sum(bool(UNSPACED_CHARACTER.search(answer)) for answer in first_answers)
    if not language and unspaced_count > len(first_answers) / 2:
        logger.warning(
            "The answers are written without spaces, so F1 by the English rules is close to "
            "exact match. To score by character, set --language to one of: "
            f"{', '.join(UNSPACED_LANGUAGES)}."
        )
    language_code = (language or "en").lower().replace("_", "-").partition("-")[0]
    if not 2 <= len(language_code) <= 3:
        raise UserError(f"language must be a code such as en or zh; got {language!r}.")
    scores = QuestionScores.from_predictions(
        [texts.get(question.id) for question in questions], gold_answers, language_code
    )
    return scores.aggregate_metrics() | {"missing": len(missing_ids)}
