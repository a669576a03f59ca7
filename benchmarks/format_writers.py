"""Writers of every input format, as the tools that produce it write it."""

import csv
import itertools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from bidaf.data.types import Question

Record = dict[str, Any]
_CHUNK_SIZE = 20_000
_SHARD_COUNT = 12
_ANSWERS_TYPE = pa.struct({"text": pa.list_(pa.string()), "answer_start": pa.list_(pa.int32())})
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "title", "context", "question"), pa.string()) | {"answers": _ANSWERS_TYPE}
)


def _write_json_lines(path: Path, records: Iterable[Record]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def _write_json_list(path: Path, records: Iterable[Record], template: str = "[%s]") -> None:
    prefix, suffix = template.split("%s")
    with path.open("w") as file:
        file.write(prefix)
        file.writelines(", " * bool(index) + json.dumps(r) for index, r in enumerate(records))
        file.write(suffix)


def _write_csv(path: Path, rows: Iterable[Iterable[object]], **dialect: Any) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def _to_flat_record(question: Question) -> Record:
    id_, text, context, title, answers, _ = question
    texts, starts = map(list, zip(*answers, strict=True)) if answers else ([], [])
    columns = {"text": texts, "answer_start": starts}
    return {"id": id_, "title": title, "context": context, "question": text, "answers": columns}


def _to_squad_record(question: Question) -> Record:
    answers = [{"text": text, "answer_start": start} for text, start in question.answers or ()]
    return {"id": question.id, "question": question.text, "answers": answers}


def _to_mrqa_record(question: Question) -> Record:
    answers = question.answers or ()
    detected_answers = [
        {"text": text, "char_spans": [[start, (start or 0) + len(text) - 1]]}
        for text, start in answers
    ]
    fields = {"answers": [text for text, _ in answers], "detected_answers": detected_answers}
    return {"qid": question.id, "question": question.text} | fields


def _to_paragraphs(
    questions: Iterable[Question], to_record: Callable[[Question], Record] = _to_squad_record
) -> Iterator[Record]:
    for (title, context), group in itertools.groupby(questions, lambda q: (q.title, q.context)):
        yield {"title": title, "context": context, "qas": list(map(to_record, group))}


def _to_label_studio_spans(question: Question) -> list[Record]:
    return [
        {"start": start, "end": (start or 0) + len(text), "text": text, "labels": ["Answer"]}
        for text, start in question.answers or ()
    ]


def _to_table(questions: Iterable[Question]) -> pa.Table:
    return pa.Table.from_pylist(list(map(_to_flat_record, questions)), _SCHEMA)


def _split_into_shards(questions: list[Question]) -> Iterator[tuple[int, pa.Table]]:
    shard_size = -(-len(questions) // _SHARD_COUNT)
    return enumerate(map(_to_table, itertools.batched(questions, shard_size)))


def _write_squad(path: Path, questions: list[Question]) -> None:
    articles = (
        {"title": title, "paragraphs": list(_to_paragraphs(group))}
        for title, group in itertools.groupby(questions, lambda question: question.title)
    )
    _write_json_list(path, articles, '{"version": "v2.0", "data": [%s]}')


def _write_zip(path: Path, questions: list[Question]) -> None:
    _write_squad(member := path.with_suffix(""), questions)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(member, member.name)


def _write_haystack(path: Path, questions: list[Question]) -> None:
    def split_by_answer(record: Record) -> list[Record]:
        return [record | {"answers": [answer]} for answer in record["answers"]] or [record]

    articles = (
        {
            "title": paragraph.pop("title"),
            "paragraphs": [
                paragraph
                | {"qas": [part for record in paragraph["qas"] for part in split_by_answer(record)]}
                | {"document_id": index}
            ],
        }
        for index, paragraph in enumerate(_to_paragraphs(questions))
    )
    _write_json_list(path, articles, '{"data": [%s]}')


def _write_mrqa(path: Path, questions: list[Question]) -> None:
    header = {"header": {"dataset": "benchmark", "split": "train"}}
    _write_json_lines(path, itertools.chain([header], _to_paragraphs(questions, _to_mrqa_record)))


def _write_label_studio_json(path: Path, questions: list[Question]) -> None:
    def to_task(question: Question) -> Record:
        results = [
            {"from_name": "answer", "to_name": "text", "type": "labels", "value": span}
            for span in _to_label_studio_spans(question)
        ]
        data = {"text": question.context, "question": question.text, "title": question.title}
        annotation = {"result": results, "was_cancelled": False}
        return {"id": question.id, "annotations": [annotation], "data": data}

    _write_json_list(path, map(to_task, questions))


def _write_label_studio_csv(path: Path, questions: list[Question]) -> None:
    header = "annotation_id", "annotator", "answer", "id", "question", "text", "title"
    rows = (
        (index, 1, json.dumps(spans) if spans else "", q.id, q.text, q.context, q.title)
        for index, q in enumerate(questions)
        for spans in [_to_label_studio_spans(q)]
    )
    _write_csv(path, itertools.chain([header], rows), quoting=csv.QUOTE_NONNUMERIC)


def _write_spreadsheet(path: Path, questions: list[Question]) -> None:
    header = "ID", "Title", "Context", "Question", "Answer", "Answer start"
    rows = (
        (question.id, question.title, question.context, question.text, *answer)
        for question in questions
        for answer in question.answers or [("", None)]
    )
    _write_csv(path, itertools.chain([header], rows), delimiter=";")


def _create_frame_writer(
    to_frame: Callable[[tuple[Question, ...]], pd.DataFrame], **options: Any
) -> Callable[[Path, list[Question]], None]:
    def write_frames(path: Path, questions: list[Question]) -> None:
        for index, chunk in enumerate(itertools.batched(questions, _CHUNK_SIZE)):
            to_frame(chunk).to_csv(
                path, mode="a", header=not index, lineterminator="\r\n", **options
            )

    return write_frames


def _write_parquet_shards(path: Path, questions: list[Question]) -> None:
    path.mkdir()
    for index, table in _split_into_shards(questions):
        parquet.write_table(table, path / f"part-{index}.parquet")


def _write_saved_data_set(path: Path, questions: list[Question]) -> None:
    path.mkdir()
    entries = []
    for index, table in _split_into_shards(questions):
        entries.append({"filename": f"data-{index:05}.arrow"})
        with pa.ipc.new_stream(str(path / entries[-1]["filename"]), _SCHEMA) as writer:
            writer.write_table(table, 1000)
    (path / "state.json").write_text(json.dumps({"_data_files": entries}))


# `datasets` writes CSV through `Table.to_pandas`, which turns lists into NumPy arrays.
QUESTION_WRITERS: dict[str, Callable[[Path, list[Question]], None]] = {
    "squad.json": _write_squad,
    "squad.json.zip": _write_zip,
    "flat.jsonl": lambda path, questions: _write_json_lines(path, map(_to_flat_record, questions)),
    "paragraphs.json": lambda path, questions: _write_json_list(path, _to_paragraphs(questions)),
    "mrqa.jsonl": _write_mrqa,
    "haystack.json": _write_haystack,
    "label-studio.json": _write_label_studio_json,
    "label-studio.csv": _write_label_studio_csv,
    "spreadsheet.csv": _write_spreadsheet,
    "pandas.csv": _create_frame_writer(lambda chunk: pd.DataFrame(map(_to_flat_record, chunk))),
    "datasets.tsv": _create_frame_writer(
        lambda chunk: _to_table(chunk).flatten().to_pandas(), sep="\t", index=False
    ),
    "parquet-shards": _write_parquet_shards,
    "saved-data-set": _write_saved_data_set,
}


def _write_nbest(path: Path, texts: dict[str, str]) -> None:
    def list_candidates(text: str) -> list[Record]:
        return [
            {"start_logit": logit, "end_logit": logit, "text": candidate, "probability": share}
            for candidate, logit, share in ((text, 2.5, 0.9), (f"not {text}", 1.4, 0.1))
        ]

    path.write_text(json.dumps({id_: list_candidates(text) for id_, text in texts.items()}))


def _write_prediction_list(path: Path, texts: dict[str, str]) -> None:
    records = (
        {"id": id_, "prediction_text": text, "no_answer_probability": 0.0}
        for id_, text in texts.items()
    )
    _write_json_list(path, records)


PREDICTION_WRITERS: dict[str, Callable[[Path, dict[str, str]], object]] = {
    "predictions.json": lambda path, texts: path.write_text(json.dumps(texts)),
    "predictions.csv": lambda path, texts: _write_csv(
        path, [("Id", "Predicted"), *texts.items()], delimiter=";"
    ),
    "nbest_predictions.json": _write_nbest,
    "prediction-list.json": _write_prediction_list,
}


def _build_keyed_vectors(words: list[str], table: np.ndarray) -> Any:
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(table.shape[1])
    vectors.add_vectors(words, table)
    return vectors


def _write_text_rows(path: Path, header: str, words: Iterable[object], table: np.ndarray) -> None:
    row_format = "%s" + " %.5f" * table.shape[1] + "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(header)
        rows = zip(words, table, strict=True)
        file.writelines(row_format % (word, *row.tolist()) for word, row in rows)


def _write_fasttext(path: Path, words: list[str], table: np.ndarray) -> None:
    from gensim.models.fasttext import FastText, save_facebook_model

    model = FastText(vector_size=table.shape[1], min_count=1, bucket=len(words))
    model.build_vocab([words])
    save_facebook_model(model, str(path))


def _write_floret(path: Path, words: list[str], table: np.ndarray) -> None:
    header = f"{len(table)} {table.shape[1]} 4 5 2 2166136261 < >\n"
    _write_text_rows(path, header, range(len(words)), table)


VECTOR_WRITERS: dict[str, Callable[[Path, list[str], np.ndarray], None]] = {
    "glove.txt": lambda path, words, table: _write_text_rows(path, "", words, table),
    "word2vec.bin": lambda path, words, table: _build_keyed_vectors(
        words, table
    ).save_word2vec_format(str(path), binary=True),
    "gensim.kv": lambda path, words, table: _build_keyed_vectors(words, table).save(str(path)),
    "fasttext.bin": _write_fasttext,
    "table.floret": _write_floret,
}
