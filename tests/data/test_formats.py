"""Question files as other tools write them."""

import csv
import gzip
import json
import lzma
import re

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from benchmarks.format_writers import QUESTION_WRITERS
from bidaf import evaluate
from bidaf.data.readers import read_questions
from bidaf.data.types import Answer, Question
from bidaf.data.vector_files import read_vectors
from bidaf.errors import UserError
from tests.data.helpers import compress_zip
from tests.helpers import CASES, ROOT, make_question, to_flat_row, write_questions

GOLD = read_questions(CASES / "gold.json", labelled=True)
ROWS = list(map(to_flat_row, GOLD))
CSV = (CASES / "questions.csv").read_text()
SEPARATORS = ["'", '"', "\\", ",", ";", "\t", "\r\n", "\n", " ", "[", "]", "{", "None", "1.0"]
TEXTS = st.lists(st.sampled_from(SEPARATORS) | st.characters(codec="utf-8"), max_size=8).map(
    "".join
)


@st.composite
def generate_questions(draw):
    questions = []
    for _ in range(draw(st.integers(1, 4))):
        title, context = draw(TEXTS), draw(TEXTS)
        answers = []
        for text in draw(st.lists(TEXTS.filter(str.strip), min_size=1, max_size=3)):
            answers.append(Answer(text, len(context) + 1))
            context += f" {text} {draw(TEXTS)}"
        for labels in answers, answers[: draw(st.integers(0, 1))]:
            questions.append(
                Question(f"00{len(questions)}", draw(TEXTS), context, title, tuple(labels))
            )
    return questions


def read_content(directory, name, content, labelled=True):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_questions(directory / name, labelled=labelled)


@settings(max_examples=30)
@given(generate_questions())
def test_read_questions_random_data_round_trips_in_every_format(tmp_path_factory, questions):
    directory = tmp_path_factory.mktemp("formats")
    for name, write in QUESTION_WRITERS.items():
        write(directory / name, questions)
        assert read_questions(directory / name, labelled=True) == questions, name


def explode_answers(frame):
    return pd.json_normalize(ROWS).explode(["answers.text", "answers.answer_start"])


FRAME_WRITERS = {
    **{
        f"separator {ord(sep)}.txt": lambda frame, path, sep=sep: frame.to_csv(path, sep=sep)
        for sep in ",;\t|~: "
    },
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
    "DATA.CSV.ZIP": lambda frame, path: frame.to_csv(path, quoting=csv.QUOTE_ALL),
    "data.csv.xz": lambda frame, path: frame.to_csv(path),
    "arrays.csv": lambda frame, path: pa.Table.from_pylist(ROWS).to_pandas().to_csv(path),
    "floats.csv": lambda frame, path: (
        explode_answers(frame).infer_objects().to_csv(path, sep=";", decimal=",")
    ),
    "r.csv": lambda frame, path: explode_answers(frame).to_csv(path, na_rep="NA"),
    "indexed by id.json": lambda frame, path: frame.set_index("id").to_json(path, orient="index"),
    "categories.parquet": lambda frame, path: frame.astype({"context": "category"}).to_parquet(
        path
    ),
    "partitions": lambda frame, path: frame.to_parquet(path, partition_cols=["title"]),
    "data.feather": lambda frame, path: frame.to_feather(path),
}


@pytest.mark.parametrize("name", FRAME_WRITERS)
def test_read_questions_pandas_output_gives_clean_form(tmp_path, name):
    FRAME_WRITERS[name](pd.DataFrame(ROWS), tmp_path / name)
    assert read_questions(tmp_path / name, labelled=True) == GOLD


@pytest.mark.parametrize(
    "content",
    [
        f"sep=,\r{CSV}".replace("\n", "\r"),
        f"Each question and context\n\n{CSV},,,,\n  \n",
        CSV.replace("\n", ",\n").replace("id,title,context", "Question ID,TITLE ,Passage"),
        CSV.replace("[36]", "[np.int64(36)]").replace("['1828']", "array(['1828'], dtype='<U4')"),
        CSV.replace(",", ", ").replace(",  ", ", "),
    ],
    ids=["separator line", "title", "column names", "NumPy scalars", "padding"],
)
def test_read_questions_edited_csv_gives_clean_form(tmp_path, content):
    assert read_content(tmp_path, "data.csv", content) == GOLD


def test_read_questions_unquoted_tsv_keeps_quotes(tmp_path):
    content = 'id\tcontext\tquestion\tanswer\nq\t"Go," said Ann.\t"Who?\tAnn\n'
    expected = Question("q", '"Who?', '"Go," said Ann.', "", (Answer("Ann", None),))
    assert read_content(tmp_path, "data.tsv", content) == [expected]


def test_read_questions_csv_context_over_default_field_limit_is_accepted(tmp_path):
    context = "Ann " * 50_000
    (question,) = read_content(
        tmp_path, "a.csv", f"id,context,question,answer\nq,{context},Who?,Ann"
    )
    assert question.context == context


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((text, [text]) for text in ("None", "[1]", "[sic]", "2.0", "Ann")),
        *((text, []) for text in ("", "nan", "NULL", "[]")),
        ("7.0", ["7"]),
        ("['Ann' \"O'Neil\"]", ["Ann", "O'Neil"]),
        ('["Zo\\u00eb", null]', ["Zoë"]),
    ],
)
def test_read_questions_answer_cell_is_text_if_context_has_it(tmp_path, cell, expected):
    rows = [ROWS[0] | {"answers": "Ivo"}, ROWS[1] | {"answers": cell}]
    rows[1]["context"] = "None of Ann's finance [sic] rose 2.0 or 7 [1]."
    pd.DataFrame(rows).to_csv(tmp_path / "data.csv")
    answers = read_questions(tmp_path / "data.csv", labelled=True)[1].answers
    assert answers == tuple(Answer(text, None) for text in expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"answers": "Ann"}, [("Ann", None)]),
        ({"answers": ["Ann", "Bob"]}, [("Ann", None), ("Bob", None)]),
        ({"answer": 1828}, [("1828", None)]),
        ({"Answer Text": "Ann", "Answer Start": 0}, [("Ann", 0)]),
        ({"text": "Ann", "answer_start": 0, "document_id": 5}, [("Ann", 0)]),
        ({"answers.text": "['Ann']"}, [("['Ann']", None)]),
        ({"answers": None}, []),
        ({"answer": None}, []),
        ({"answers": [None]}, []),
        ({"answers": {"text": None, "answer_start": None}}, []),
        ({"answers": ["CANNOTANSWER"]}, [("CANNOTANSWER", None)]),
        ({"answers": ["Ann", "CANNOTANSWER"], "context": "Ann. CANNOTANSWER"}, []),
        ({"answers": ["A", "A", "CANNOTANSWER"], "context": "A CANNOTANSWER"}, [("A", None)] * 2),
    ],
)
def test_read_questions_answer_field_in_any_shape_is_parsed(tmp_path, fields, expected):
    row = {"id": "q", "question": "Who?", "context": "Ann and Bob, in 1828."} | fields
    assert list(read_content(tmp_path, "data.json", [ROWS[0], row])[1].answers) == expected


def test_read_questions_no_id_field_generates_ids_and_warns(tmp_path, capsys):
    pd.DataFrame(ROWS).drop(columns="id").to_csv(tmp_path / "data.csv")
    questions = read_questions(tmp_path / "data.csv", labelled=True)
    assert [question.id for question in questions] == [f"row-{number}" for number in range(1, 7)]
    assert "has no id field" in capsys.readouterr().err


@pytest.mark.parametrize("is_flat", [False, True])
def test_read_questions_mrqa_uses_qid_and_detected_span(tmp_path, is_flat):
    detected = [{"text": "ann", "char_spans": [[7, 9], [0, 2]]}]
    if is_flat:
        detected = {"text": ["ann"], "char_spans": [{"start": [7, 0], "end": [9, 2]}]}
    fields = {"id": "other", "qid": "q", "question": "Who?", "answers": ["Ann Lee", "ann"]}
    fields |= {"detected_answers": detected}
    record = {"context": "Ann or Ann."} | (fields if is_flat else {"qas": [fields]})
    (question,) = read_content(tmp_path, "data.jsonl", record)
    assert (question.id, question.answers) == ("q", (("Ann", 7), ("Ann Lee", None)))


def test_read_questions_label_studio_excludes_unannotated_tasks(tmp_path, capsys):
    def make_annotation(*values, **fields):
        return {"result": [{"type": "labels", "value": value} for value in values], **fields}

    span = {"start": 3, "end": 10, "text": "Ann\\nLee", "labels": ["Answer"]}
    evidence = {"start": 0, "end": 2, "text": "By", "labels": ["Evidence"]}
    annotation_lists = [
        [make_annotation(evidence, span), make_annotation({"start": 7, "end": 10})],
        [make_annotation({"choices": ["Unanswerable"]})],
        [make_annotation(was_cancelled=True)],
        [],
    ]
    data = {"text": "By Ann\nLee.", "question": "Who?"}
    tasks = [
        {"id": number, "data": data, "annotations": annotations}
        for number, annotations in enumerate(annotation_lists, 1)
    ]
    actual = [question.answers for question in read_content(tmp_path, "data.json", tasks)]
    assert actual == [(("Ann\nLee", 3), ("Lee", 7)), ()]
    assert "2 tasks were skipped or have no annotation" in capsys.readouterr().err
    assert len(read_content(tmp_path, "data.json", tasks, labelled=False)) == 4

    rows = [
        data | {"id": id_, "annotator": 1, "annotation_id": annotation_id} | fields
        for id_, annotation_id, fields in [
            (1, 1, {"label": [span]}),
            (2, 2, {}),
            (1, 3, {"label": [{"start": 7, "end": 10}]}),
            (4, None, {}),
        ]
    ]
    assert [question.answers for question in read_content(tmp_path, "min.json", rows)] == actual


def test_read_questions_haystack_id_in_several_documents_is_qualified(tmp_path):
    qas = [{"id": 9, "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}]
    articles = [
        {"paragraphs": [{"context": f"Ann {number}", "document_id": number, "qas": qas}]}
        for number in (1, 2)
    ]
    questions = read_content(tmp_path, "data.json", {"data": articles})
    assert [question.id for question in questions] == ["9-1", "9-2"]


def make_articles(**fields):
    paragraph = {"context": "Ann.", "qas": [ROWS[0]]}
    return {"data": [{"paragraphs": [paragraph]}, {"title": "Mills"} | fields]}


HEADER = "id,context,question,answer\n"
INVALID_FILES = [
    ("a.json", make_articles(), "article 2 'Mills' has no 'paragraphs'"),
    ("a.json", make_articles(paragraphs=None), "'Mills': paragraphs must be a list"),
    ("a.json", make_articles(paragraphs=[{"qas": []}]), "'Mills', paragraph 1 has no 'context'"),
    (
        "a.json",
        make_articles(paragraphs=[{"context": "", "qas": [{"id": "x"}]}]),
        r"no 'question'.*\(id x, article 2 'Mills', paragraph 1\)",
    ),
    ("a.json", [ROWS[0] | {"answers": None, "is_impossible": False}], "is_impossible is false"),
    ("a.json", [ROWS[0] | {"answers": {"text": ["a"], "answer_start": [1, 2]}}], "1 answer texts"),
    ("a.json", [{"question": "", "context": ""}, ROWS[0]], "question 1 has no 'id'"),
    ("a.jsonl", f"{json.dumps(ROWS[0])}\n\n7", "line 3 is in neither"),
    ("a.csv", "id,doc,question\n", "columns question and context. Its first line is 'id,doc"),
    ("a.csv", b"\xef\xbb", "Its first line is ''"),
    ("a.csv", "paragraph,text,question\n3,Ann,Who?\n", "the context may be any of"),
    ("a.csv", "context,question,answer,Answer\n", "column 'answer' more than once"),
    ("a.csv", HEADER + "q,Ann, Lee,Who?,Ann\n", "line 2 has 5 cells, and the header has 4"),
    ("a.csv", HEADER + 'p,"A\nB",Who?,A\nq,Ann,Who?\n', "line 4 has 3 cells"),
    ("a.csv", HEADER + 'q,Ann,Who?,"Ann\nr,Bob,Who?,Bob\n', "line 2 has an unbalanced quote"),
    ("a.csv", HEADER + "q,Ann,Who?,Ann\nq,Bob,Who?,Bob\n", "more than once: q"),
    ("a.csv", HEADER + "q,Ann,Who?,Ann\nq,Ann,Who?,\n", "more than once: q"),
    ("a.csv", HEADER + "q,Ann,Who?,Ann\nTotal,,,1\n", r"are empty \(id Total, line 3\)"),
    ("a.csv", HEADER + "q,Ann,Who?,['Ann\n", r"incomplete or invalid \(id q, line 2\)"),
    ("a.csv", HEADER + "q,Ann,Who?,['a' ... 'b']\n", "was printed with '...'"),
    ("a.csv", HEADER + "q,Ann,Who?," + "[" * 500_000, "nested too deeply"),
    ("a.csv", "id,context,question,answer,start\nq,By Ann,Who?,,3\n", "answer_start 3 but the"),
    ("a.csv", (HEADER + "q,café,Who?,\n").encode("cp1252"), r"not UTF-8 text, at .*caf\\xe9"),
    ("a.xlsx", compress_zip({"a": "", "b": ""}), "Save it as CSV"),
    ("a.zip", compress_zip({"a.csv": CSV, "b.csv": CSV}), "one file; got 2: a.csv, b.csv"),
    ("a.zip", compress_zip({"b.zip": compress_zip({"a.csv": CSV})}), "another zip archive"),
    ("a.zip", compress_zip({"a.json": "[" * 500_000}), "nested too deeply"),
    ("a.zip", compress_zip({"a.csv": CSV})[:-30], "not a zip file"),
    ("a.parquet", "version https://git-lfs", "not a .parquet file"),
    ("a.parquet", b"PAR1 truncated", "Cannot read"),
    ("a.arrow", b"\xff\xff\xff\xff\x10\0\0\0 truncated", "Cannot read"),
]


@pytest.mark.parametrize(
    ("name", "content", "message"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_read_questions_irregular_file_error_names_file_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as error:
        read_content(tmp_path, name, content)
    assert str(tmp_path / name) in str(error.value)


def test_read_questions_unpacked_size_over_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("bidaf.data.formats.content.MAX_SOURCE_BYTES", 50_000)
    padding = b" " * 60_000
    (tmp_path / "a.zip").write_bytes(compress_zip({"a.csv": padding}))
    (tmp_path / "b.zip").write_bytes(compress_zip({"a.csv.gz": gzip.compress(padding)}))
    (tmp_path / "c.xz").write_bytes(lzma.compress(padding))
    frame = pd.DataFrame([to_flat_row(make_question("a" * 1000, id=f"{n}")) for n in range(60)])
    feather.write_feather(frame, tmp_path / "d.feather", compression="zstd")
    frame.astype({"context": "category"}).to_feather(tmp_path / "e.feather")
    (tmp_path / "shards").mkdir()
    for index in range(2):
        frame[index::2].to_parquet(tmp_path / f"shards/{index}.parquet")
    assert len(read_questions(tmp_path / "shards/0.parquet", labelled=False)) == 30
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match="the limit for one file or set of shards"):
            read_questions(path, labelled=False)


def list_documented_examples(kind):
    """Return the file contents in the table of formats. The other examples are settings."""
    cells = re.findall(
        rf"^\| {kind} \| .* \| (`.*`) \|$", (ROOT / "docs/data.md").read_text(), re.M
    )
    return ["\n".join(re.findall("`(.*?)`", cell)) for cell in cells if "=" not in cell]


@pytest.mark.parametrize(("kind", "count"), [("Questions", 9), ("Predictions", 4), ("Vectors", 3)])
def test_documented_examples_are_read(tmp_path, kind, count):
    examples, path = list_documented_examples(kind), tmp_path / "example"
    question = make_question("By Ann.", "Ann", text="Who?")
    assert len(examples) == count
    for example in examples:
        path.write_text(example)
        if kind == "Questions":
            assert [q._replace(title="") for q in read_questions(path, labelled=True)] == [question]
        elif kind == "Predictions":
            assert evaluate(write_questions(tmp_path / "gold", [question]), path)["exact"] == 100
        else:
            assert read_vectors(path, lambda *_: True, ["Ann"])["Ann"].tolist() == [0.5, -1]
