import pytest

from bidaf.data import preprocessing
from bidaf.data.synthetic import generate_synthetic_split


@pytest.mark.parametrize(("name", "size"), [("train", 2400), ("dev", 480), ("test", 480)])
def test_synthetic_split_has_unique_ids_and_aligned_answers(name, size):
    questions = generate_synthetic_split(f"synthetic/{name}")
    assert len({question.id for question in questions}) == len(questions) == size
    assert all(q.context.startswith(a.text, a.start) for q in questions for a in q.answers)
    assert any("reportedly" in question.text for question in questions) == (name != "train")


def test_prepare_split_after_corpus_change_ignores_the_cached_split(preprocessor, monkeypatch):
    fingerprint = preprocessor.fingerprint_source("synthetic/dev")
    cached_key = preprocessor.prepare_split("dev")
    questions = generate_synthetic_split("synthetic/dev")[:5]
    monkeypatch.setattr(preprocessing, "CORPUS_VERSION", -1)
    monkeypatch.setattr("bidaf.data.readers.generate_synthetic_split", lambda _: questions)
    changed = preprocessing.Preprocessor(preprocessor.data)
    assert changed.prepare_split("dev") != cached_key
    assert changed.fingerprint_source("synthetic/dev") == fingerprint  # So that stored runs resume.
