import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.format_writers import PREDICTION_WRITERS
from bidaf import UserError, evaluate
from bidaf.data.formats.predictions import get_best_text, read_prediction_pairs
from tests.helpers import make_question, run_command, write_questions


@pytest.mark.parametrize("system", ["bert", "bidaf-elmo"])
def test_evaluate_published_predictions_matches_official_scores(real_data_directory, system):
    expected = json.loads((real_data_directory / "scoring/expected.json").read_text())[
        f"{system}.json"
    ]
    files = (
        real_data_directory / "squad/dev-16.json",
        real_data_directory / f"scoring/{system}.json",
    )
    actual = json.loads(run_command("bidaf", "evaluate", *files).stdout)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def data(tmp_path):
    context = "The old mill, by Ann Lee."
    answers = {"a": "The old mill", "b": "Ann Lee", "c": None, "d": None}
    questions = [make_question(context, answer, id=id) for id, answer in answers.items()]
    return write_questions(tmp_path / "data.jsonl", questions)


def test_evaluate_missing_prediction_scores_zero_and_warns(data, capsys):
    scores = evaluate(data, {"a": "old MILL!", "b": "by Ann", "c": ""})
    assert (scores["exact"], scores["f1"], scores["AvNA"]) == (50, 62.5, 75)
    assert (scores["total"], scores["missing"], scores["NoAns_exact"]) == (4, 1, 50)
    assert "no prediction, and count as wrong: d" in capsys.readouterr().err


def test_evaluate_reads_csv_with_bom_and_blank_lines(data, tmp_path):
    path = tmp_path / "out.CSV"
    path.write_text('Id,Predicted\r\na,"old mill,"\r\n\r\nb,Ann Lee\r\nc,\r\nd,\r\n', "utf-8-sig")
    assert evaluate(data, path)["exact"] == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 0.3}', "must be a string"),
        ('{"a": "x", "a": "y"}', "more than once"),
        ('{"z": ""}', "No prediction has the id"),
        ("[]", "not a valid predictions file"),
    ],
)
def test_evaluate_invalid_predictions_raises(data, tmp_path, content, message):
    (tmp_path / "p.json").write_text(content)
    with pytest.raises(UserError, match=message):
        evaluate(data, tmp_path / "p.json")


TEXTS = {"a": "The old mill", "b": "Ann Lee", "c": "", "d": ""}
RECORDS = [{"id": id_, "prediction_text": text} for id_, text in TEXTS.items()]
FILE_CONTENTS = {
    "swapped.csv": "Predicted;Id\nThe old mill;a\nAnn Lee;b\n;c\n;d\n",
    "extra.tsv": "id\tanswer\tprediction\na\tx\tThe old mill\nb\tx\tAnn Lee\nc\tx\t\nd\tx\t",
    "unquoted.tsv": 'id\tanswer\na\t"The old mill\nb\tAnn Lee\nc\t\nd\t\n',
    "stray quote.csv": 'Id,Predicted\na,"The old" mill\nb, "Ann Lee"\nc,\nd,\n',
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)).replace('""', "null"),
    "columns.json": json.dumps({"id": list(TEXTS), "predicted": list(TEXTS.values())}),
    "pipeline.json": json.dumps({id_: {"score": 1, "answer": text} for id_, text in TEXTS.items()}),
    "unsorted nbest.json": json.dumps(
        {
            id_: [{"text": "empty", "probability": 0.1}, {"text": text, "probability": 0.9}]
            for id_, text in TEXTS.items()
        }
    ),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_evaluate_any_prediction_layout_gives_same_scores(data, tmp_path, name):
    (tmp_path / name).write_text(FILE_CONTENTS[name])
    assert evaluate(data, tmp_path / name) == evaluate(data, TEXTS)


def test_evaluate_list_of_records_is_accepted(data):
    assert evaluate(data, RECORDS)["exact"] == 100


@given(
    st.lists(
        st.text(st.sampled_from("aé ,;\t\n\r\"'[]") | st.characters(codec="utf-8")), max_size=4
    )
)
def test_read_predictions_random_texts_round_trip_in_every_format(tmp_path_factory, texts):
    directory = tmp_path_factory.mktemp("predictions")
    expected = dict(
        zip(["id", "text", "data", "007", "a"], ["x", *map(str.strip, texts)], strict=False)
    )
    for name, write in PREDICTION_WRITERS.items():
        write(directory / name, expected)
        pairs = read_prediction_pairs(directory / name, list(expected))
        assert {id_: get_best_text(value) for id_, value in pairs} == expected, name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it contains no predictions"),
        ("Id,Predicted\n", "it contains no predictions"),
        ("a,mill\nb,Ann\n", "columns id and predicted. Its first line is 'a,mill'"),
        ("Id,Predicted\na,mill, by Ann\n", "line 2 has 3 cells"),
        ("id,predicted,prediction\na,x,y\n", "several prediction fields: predicted, prediction"),
        ("Id,Predicted\na,x\na,y\n", "more than once: a"),
        ('[{"id": "a", "score": 1}]', "item 1 must have the fields id and prediction_text"),
        ('{"a": []}', "must be a string.* ids: a"),
    ],
)
def test_evaluate_irregular_predictions_error_names_file_and_cause(
    data, tmp_path, content, message
):
    (tmp_path / "out.csv").write_text(content)
    with pytest.raises(UserError, match=rf"out\.csv.*{message}"):
        evaluate(data, tmp_path / "out.csv")
