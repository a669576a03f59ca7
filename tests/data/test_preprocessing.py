from unittest import mock

import pytest

from bidaf.data import tokenization
from bidaf.data.preprocessing import Preprocessor, split_holdout
from bidaf.data.settings import DataSettings
from bidaf.data.split import TokenizedSplit
from bidaf.data.synthetic import generate_synthetic_split
from tests.helpers import make_question, write_questions


def prepare_contexts(path):
    preprocessor = Preprocessor(DataSettings(train=str(path), dev=str(path)))
    return TokenizedSplit(preprocessor.cache.get(preprocessor.prepare_split("train"))).contexts


def test_prepare_split_changed_source_or_corrupt_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("BIDAF_CACHE", str(tmp_path / "moved cache"))
    tokenize = mock.Mock(wraps=tokenization.tokenize_questions)
    monkeypatch.setattr(tokenization, "tokenize_questions", tokenize)
    path = write_questions(tmp_path / "data.jsonl", [make_question("old text", "old")])
    assert prepare_contexts(path) == prepare_contexts(path) == ["old text"]
    assert tokenize.call_count == 1
    write_questions(path, [make_question("new text", "new")])
    assert prepare_contexts(path) == ["new text"]
    for file in (tmp_path / "moved cache/assets").iterdir():
        file.write_bytes(file.read_bytes().replace(b"new", b"bad")[:-1])
    assert prepare_contexts(path) == ["new text"]


@pytest.mark.parametrize("has_titles", [True, False])
def test_split_holdout_documents_are_disjoint(has_titles):
    questions = [
        question if has_titles else question._replace(title="")
        for question in generate_synthetic_split("synthetic/train")
    ]
    splits = split_holdout(questions, {"dev": 0.25, "test": 0.125})
    documents = [
        {question.title or question.context for question in split} for split in splits.values()
    ]
    assert sum(map(len, documents)) == len(set.union(*documents))
    assert [len(split) for split in splits.values()] == [1500, 600, 300]
