import gzip
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from benchmarks.commands import write_squad_file
from bidaf.data import readers
from bidaf.data.readers import read_questions
from bidaf.errors import UserError
from tests.helpers import make_question, to_flat_row, write_questions

QUESTIONS = [
    make_question("  Ünï 😀\u00a0was e\u0301lan.\u2028Next", "e\u0301lan", id="1", title="T"),
    make_question("Nothing here.", id="2", title="T"),
]
ROWS = [to_flat_row(question) for question in QUESTIONS]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
DOTTED_ROWS = [
    {key: value for key, value in row.items() if key != "answers"}
    | {f"answers.{key}": value for key, value in row["answers"].items()}
    for row in ROWS
]


def serialize_parquet(rows):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


FILE_CONTENTS = {
    "lines.jsonl": "\n".join(LINES).encode(),
    "windows.jsonl": ("\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "under data.json": json.dumps({"version": 1, "data": ROWS}).encode(),
    "dotted.json": json.dumps(DOTTED_ROWS).encode(),
    "integer ids.json": json.dumps([row | {"id": int(row["id"])} for row in ROWS]).encode(),
    "packed.jsonl.gz": gzip.compress("\n".join(LINES).encode()),
    "table.parquet": serialize_parquet(ROWS),
    "table.parquet.gz": gzip.compress(serialize_parquet(ROWS)),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_read_questions_any_format_gives_same_questions(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name])
    assert read_questions(tmp_path / name, labelled=True) == QUESTIONS


@given(st.text(min_size=1), st.text(), st.booleans())
def test_read_questions_any_text_round_trips(tmp_path_factory, answer, prefix, is_nested):
    expected = [
        make_question(f"{prefix}x{answer}", f"x{answer}", len(prefix), text=prefix, title="T")
    ]
    write = write_squad_file if is_nested else write_questions
    path = write(tmp_path_factory.mktemp("text") / "data.json", expected)
    assert read_questions(path, labelled=True) == expected


@pytest.mark.parametrize("answers", [{}, {"answers": []}, {"answers": None}])
def test_read_questions_no_answers_is_rejected_only_if_labelled(tmp_path, answers):
    path = tmp_path / "new.json"
    path.write_text(json.dumps([{"id": 1, "question": "Who?", "context": "Ann."} | answers]))
    assert len(read_questions(path, labelled=False)) == 1
    with pytest.raises(UserError, match="can be used with predict"):
        read_questions(path, labelled=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "contains no questions"),
        (b'{"data": [', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (
            json.dumps(ROWS).replace("[12]", "[Infinity]").encode(),
            "question 1 is malformed: answer_start must be an integer or null; got inf",
        ),
        (json.dumps(ROWS).replace("[12]", '["n/a"]').encode(), "answer_start .* got 'n/a'"),
        (b"3", "neither SQuAD's nested format"),
        ('["é"]'.encode("utf-16"), "not UTF-8"),
        (json.dumps([ROWS[0], ROWS[0]]).encode(), "more than once: 1"),
        (json.dumps([{"id": 1, "question": "Q"}]).encode(), "question 1 has no 'context'"),
        (json.dumps([ROWS[0] | {"question": "a " * 600}]).encode(), "over 500 words"),
        (json.dumps([ROWS[0] | {"is_impossible": True}]).encode(), "an answer and is_impossible"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_questions_invalid_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_questions(tmp_path / "bad.json", labelled=True)


def test_read_questions_decompressed_size_over_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("bidaf.data.formats.content.MAX_SOURCE_BYTES", 1000)
    (tmp_path / "bomb.json.gz").write_bytes(gzip.compress(b" " * 50_000_000))
    with pytest.raises(UserError, match="the limit for one file"):
        read_questions(tmp_path / "bomb.json.gz", labelled=False)


def test_dev_article_titles_match_real_dev_file(real_data_directory):
    questions = read_questions(real_data_directory / "squad/dev-16.json", labelled=True)
    assert {question.title for question in questions} == readers.DEV_ARTICLE_TITLES
    assert len(questions) == 6078


@pytest.mark.parametrize("text", [None, float("nan"), ""])
def test_read_questions_missing_answer_text_is_rejected_only_with_real_offset(tmp_path, text):
    def read_answers(start, **fields):
        row = ROWS[1] | {"answers": [{"text": text, "answer_start": start}], **fields}
        (tmp_path / "data.json").write_text(json.dumps([ROWS[0], row]))
        return read_questions(tmp_path / "data.json", labelled=True)[1].answers

    for placeholder in -1, 0, None, float("nan"), len(ROWS[1]["context"]):
        assert read_answers(placeholder) == ()
    assert read_answers(8, is_impossible=True) == ()
    with pytest.raises(UserError, match=r"question 2 .* answer_start 8 but the text"):
        read_answers(8)


def test_read_questions_whitespace_padding_does_not_count_toward_limit(tmp_path):
    expected = [make_question("Ann built it.", "Ann", text=" " * 26_000 + "Who built it?")]
    path = write_questions(tmp_path / "data.jsonl", expected)
    assert read_questions(path, labelled=True) == expected


def test_read_questions_real_training_file_is_accepted(real_data_directory):
    path = real_data_directory / "squad/train-v2.0.json.gz"
    assert len(read_questions(path, labelled=True)) == 130_319
