"""Files that are easy to misread. The text in `tests/cases` is synthetic."""

import csv
import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from analysis import ensemble
from bidaf import Predictor, UserError, evaluate, predict
from bidaf.data.diagnostics import compute_split_statistics, find_data_warnings
from bidaf.data.readers import read_questions
from bidaf.data.types import Answer
from bidaf.data.vector_files import read_vectors
from bidaf.data.windows import make_training_windows
from bidaf.inference.prediction_files import format_predictions_csv
from bidaf.search import load_search, prepare, train
from tests.helpers import (
    CASES,
    make_question,
    make_split,
    run_command,
    to_flat_row,
    write_questions,
)

VALID_INPUTS = {
    "data.train": str(CASES / "train.json"),
    "data.dev": str(CASES / "dev.json"),
    "vectors.glove": str(CASES / "glove.txt"),
}


def read_case(name):
    return make_split(*read_questions(CASES / name, labelled=True))


def list_labels(split, windows):
    labels = zip(windows.question, windows.offset, windows.get_answer_spans(split), strict=True)
    return [
        split.get_span_text(row, *(span + offset)) if span[0] else ""
        for row, offset, span in labels
    ]


def test_evaluate_nan_answer_is_unanswerable():
    assert evaluate(CASES / "nan-answer.jsonl", CASES / "predictions.json")["f1"] == 100


def test_read_questions_pandas_floats_give_clean_fields(tmp_path):
    expected = make_question("Built in 1828.", "1828")
    answers = {"text": [1828.0, np.nan], "answer_start": [9.0, np.nan]}
    row = to_flat_row(expected) | {"answers": answers, "title": np.nan, "plausible_answers": np.nan}
    (tmp_path / "data.json").write_text(json.dumps([row]))
    assert read_questions(tmp_path / "data.json", labelled=True) == [expected]


def test_evaluate_blank_prediction_is_no_answer():
    assert evaluate(CASES / "gold.json", CASES / "predictions-spaced.csv")["AvNA"] == 100
    padded = {
        id_: f" {text} "
        for id_, text in json.loads((CASES / "predictions.json").read_text()).items()
    }
    assert evaluate(CASES / "gold.json", padded)["AvNA"] == 100


def test_evaluate_unspaced_language_scores_characters():
    files = CASES / "unspaced.jsonl", CASES / "unspaced-predictions.json"
    scores = json.loads(run_command("bidaf", "evaluate", *files, "--language", "zh").stdout)
    assert scores["f1"] == pytest.approx(88.46, abs=0.005)
    assert evaluate(*files, language="en")["f1"] == 50


def test_train_unspaced_language_f1_matches_evaluate(tmp_path):
    data = str(CASES / "unspaced.jsonl")
    inputs = {"data.train": data, "data.dev": data, "data.language": "zh"}
    run = train("fast", inputs | {"model.words.vectors": [], "budget.epochs": 1}, out=tmp_path)
    expected = evaluate(data, predict(run, data), language="zh")["f1"]
    assert run.rank_trials()[0][1].f1 == pytest.approx(expected)
    assert expected != evaluate(data, predict(run, data), language="en")["f1"]


def test_load_search_numeric_names_stay_strings(tmp_path):
    points = load_search(CASES / "variant-names.yaml").points
    assert [point.params["variant"] for point in points] == ["7301e4", "0017", "2.10", "518e0921"]
    (tmp_path / "1e3").write_text("model.hidden: 7")
    (tmp_path / "search.yaml").write_text(
        "base: 1e3\ndata: {train: 2.10, dev: 007}\nvectors: {0x10: 1_000}\n"
        "model.words.vectors: [0x10]"
    )
    search = load_search(tmp_path / "search.yaml", ["variants={0017: {train.lr: 1e-3}}"])
    paths = search.data.train, search.data.dev, search.vectors["0x10"]
    assert paths == tuple(str(tmp_path / name) for name in ("2.10", "007", "1_000"))
    assert search.fixed["model.hidden"] == 7 and search.points[0].params == {"variant": "0017"}


def test_windows_second_gold_answer_is_labelled():
    split = read_case("second-answer.jsonl")
    labels = list_labels(split, make_training_windows(split, np.arange(1), 400))
    assert [labels[0], labels[-1]] == split.answers[0]


def test_windows_straddling_answer_is_labelled_or_counted():
    split = read_case("straddling-answer.jsonl")
    assert split.answers[0][0] in list_labels(
        split, make_training_windows(split, np.arange(1), 400)
    )
    assert compute_split_statistics(split, 400)["kept"] == 6
    assert compute_split_statistics(split, 64)["kept"] == 0
    warning = find_data_warnings({"train": split}, 64, {})[0]
    assert "6 answers are longer than model.window=64" in warning


@given(st.integers(0, 200), st.integers(1, 60), st.integers(0, 200), st.integers(16, 50))
def test_windows_any_answer_that_fits_is_labelled(prefix_length, length, suffix_length, size):
    answer = " ".join(["b"] * length)
    split = make_split(
        make_question(
            "a " * prefix_length + answer + " a" * suffix_length, answer, 2 * prefix_length
        )
    )
    windows = make_training_windows(split, np.arange(1), size)
    assert set(list_labels(split, windows)) - {""} == ({answer} if length <= size else set())
    assert bool(len(windows)) == (length <= size)
    assert (windows.offset + windows.length <= prefix_length + length + suffix_length).all()


def test_tokenize_plausible_answer_at_offset_zero_is_retained():
    unanswerable = make_question("Ann built it.")._replace(plausible=Answer("Ann", 0))
    assert make_split(unanswerable).plausible_start.tolist() == [1]


@given(st.text("éя😀x ", max_size=80), st.sampled_from(["utf-8", "utf-16-le"]))
def test_tokenize_offset_in_code_units_finds_the_right_occurrence(filler, encoding):
    prefix = f"Ann and {filler} "
    start = len(prefix.encode(encoding)) // len("a".encode(encoding))
    split = make_split(make_question(prefix + "Ann.", "Ann", start))
    assert split.get_char_offsets(0, *split.spans[0]) == (len(prefix), len(prefix) + 3)


@pytest.mark.parametrize(
    ("key", "name", "moved_count"),
    [
        ("train", "zero-offsets.jsonl", 24),
        ("dev", "zero-offsets-dev.jsonl", 12),
        ("train", "byte-offsets.jsonl", 24),
    ],
)
def test_prepare_wrong_offsets_are_corrected_and_counted(key, name, moved_count):
    result = prepare("fast", VALID_INPUTS | {f"data.{key}": str(CASES / name)})
    assert result["splits"][key]["kept"] == result["splits"][key]["questions"]
    assert f"{key}: {moved_count} answers were not at" in result["faults"][0]


@pytest.mark.parametrize("key", ["data.train", "data.dev"])
def test_train_no_located_answer_is_rejected(tmp_path, key):
    data = write_questions(tmp_path / "data.jsonl", [make_question("Ann built it.", "Bob", 0)])
    with pytest.raises(UserError, match=f"{key}: no model can score .* absent"):
        train("fast", VALID_INPUTS | {key: str(data)}, out=tmp_path / "run")
    assert not (tmp_path / "run/trials").exists()


def test_train_wrong_language_is_rejected(tmp_path):
    data = {"train": str(CASES / "no-language.jsonl"), "dev": {"holdout": 0.3}}
    with pytest.raises(UserError, match=r"Set data\.language"):
        train("fast", {"data": data, "vectors.glove": "train:word2vec"}, out=tmp_path)


def test_prepare_answers_far_over_max_answer_are_rejected():
    inputs = {"data.dev": str(CASES / "straddling-answer.jsonl"), "model.max_answer": 5}
    with pytest.raises(UserError, match=r"longer than model\.max_answer=5"):
        prepare("fast", VALID_INPUTS | inputs)


def test_read_vectors_truncated_file_is_rejected(tmp_path):
    def read_all(content):
        (tmp_path / "vectors").write_bytes(content)
        return read_vectors(tmp_path / "vectors", lambda rank, word: rank == 0)

    content, binary_row = (CASES / "truncated.vec").read_bytes(), b"a " + bytes(8) + b"\n"
    for truncated in content, b"3 2\n" + binary_row, b"a 1 2 3 4\nb 1 2 3 4\nc 1":
        with pytest.raises(UserError, match="is truncated"):
            read_all(truncated)
    assert len(read_all(content.replace(b"2000", b"7", 1))) == 1
    assert len(read_all(b"2 2\n" + binary_row)) == 1


def test_prepare_overlap_is_reported_despite_whitespace():
    overlapping = str(CASES / "dev-overlaps-train.jsonl")
    (warning,) = prepare("fast", VALID_INPUTS | {"data.dev": overlapping})["faults"]
    assert "dev: 18 questions are in train too" in warning
    (warning,) = prepare("fast", VALID_INPUTS | {"data.test": VALID_INPUTS["data.dev"]})["faults"]
    assert "are in dev too" in warning


def test_prepare_overlap_with_pretraining_data_is_reported(tmp_path):
    overrides = VALID_INPUTS | {"budget.epochs": 0.2}
    first = train("fast", overrides, out=tmp_path / "first")
    swapped_overrides = overrides | {
        "data.train": overrides["data.dev"],
        "data.dev": overrides["data.train"],
    }
    second = train(
        "fast", swapped_overrides | {"train.init_from": str(first.directory)}, out=tmp_path / "next"
    )
    ensemble(second, tmp_path / "model")
    for model in first.directory, tmp_path / "model":
        (warning,) = prepare("fast", swapped_overrides | {"train.init_from": str(model)})["faults"]
        assert f"are in the training data of {model} too" in warning


def test_predict_formula_id_stays_text_and_matches(grid_run, tmp_path):
    data = CASES / "formula-id.jsonl"
    predict(grid_run, data, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert evaluate(data, tmp_path / "out.csv")["missing"] == 0


@given(st.lists(st.text("'=- a,\"", min_size=1, max_size=3), min_size=1, unique=True))
@example([" ", "  ", "a", " a", "a "])
def test_csv_any_ids_round_trip(tmp_path_factory, ids):
    directory = tmp_path_factory.mktemp("ids")
    questions = [make_question(f"w{index}", f"w{index}", id=id) for index, id in enumerate(ids)]
    content = format_predictions_csv({question.id: question.context for question in questions})
    assert not any(row[0].startswith(("=", "-")) for row in csv.reader(content.splitlines()))
    (directory / "out.csv").write_text(content)
    data = write_questions(directory / "data.jsonl", questions)
    assert evaluate(data, directory / "out.csv")["exact"] == 100


@pytest.mark.parametrize(
    ("text", "limit"), [("a," * 300_000, "characters"), ("?!" * 2000, "tokens")], ids=str.__len__
)
def test_ask_long_question_without_spaces_is_rejected(grid_run, text, limit):
    with pytest.raises(UserError, match=f"over .* {limit}"):
        Predictor(grid_run).ask(text, "Ann built it.")


@pytest.mark.parametrize(
    "name",
    ["questions.csv", "mrqa.jsonl", "paragraph-list.json", "flat-null.jsonl", "GOLD.JSON.GZ"],
)
def test_evaluate_other_question_format_scores_as_clean_form(name):
    scores = evaluate(CASES / name, CASES / "predictions.json")
    assert scores == evaluate(CASES / "gold.json", CASES / "predictions.json")
    assert (scores["f1"], scores["total"]) == (100, 6)


def test_prepare_quac_token_is_unanswerable():
    data = CASES / "cannotanswer.jsonl"
    train_split = prepare("fast", VALID_INPUTS | {"data.train": str(data)})["splits"]["train"]
    assert (train_split["unanswerable"], train_split["questions"]) == (6, 12)
    rows = map(json.loads, data.read_text().splitlines())
    assert evaluate(data, {row["id"]: row["answers"]["text"][0] for row in rows})["exact"] == 100


def test_prepare_lone_surrogate_error_names_file_and_question():
    data = CASES / "lone-surrogate.jsonl"
    with pytest.raises(UserError, match=r"surrogate\.jsonl: the context of question b4 .*ud83c"):
        prepare("fast", VALID_INPUTS | {"data.train": str(data)})
    assert evaluate(data, {"b4": "potter"})["f1"] > 0


def test_prepare_no_repeated_word_error_names_language():
    data = {"train": str(CASES / "no-repeated-word.jsonl"), "dev": {"holdout": 0.3}}
    with pytest.raises(UserError, match=r"data\.language"):
        prepare("fast", {"data": data, "vectors.glove": "train:word2vec"})


def test_prepare_fasttext_binary_is_read_unless_supervised():
    def prepare_vectors(name):
        data = {"train": str(CASES / "plain.jsonl"), "dev": {"holdout": 0.3}}
        return prepare("fast", {"data": data, "vectors.glove": str(CASES / name)})

    word_coverage, token_coverage = prepare_vectors("old-fasttext.bin")["coverage"]["vectors.glove"]
    assert word_coverage > 0.2 and token_coverage > 0.5
    with pytest.raises(UserError, match="supervised fastText model"):
        prepare_vectors("supervised.bin")
