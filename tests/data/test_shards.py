"""Sources that are a directory or a glob."""

import json

import pytest

from benchmarks.format_writers import QUESTION_WRITERS
from bidaf import UserError, predict
from bidaf.data.readers import read_questions
from bidaf.search import train
from tests.helpers import CASES, SHORT_BUDGET

QUESTIONS = read_questions(CASES / "train.json", labelled=True)


@pytest.fixture
def shards(tmp_path):
    QUESTION_WRITERS["parquet-shards"](tmp_path / "data [v2]", QUESTIONS)
    return tmp_path / "data [v2]"


@pytest.mark.parametrize("pattern", ["", "*", "part-*.parquet", "**/*.parquet"])
def test_read_questions_shards_are_read_in_order_without_metadata(shards, pattern):
    for name in "_SUCCESS", "README.md", "._part-0.parquet", "dataset_infos.json":
        (shards / name).write_text("metadata")
    assert (shards / "part-10.parquet").exists()
    assert read_questions(shards / pattern, labelled=True) == QUESTIONS


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("validation-0.parquet", "several splits: .*validation-0"),
        ("more.csv", "several formats: .*more.csv"),
        ("part-00000-of-00002.parquet", "only 1 of its 2 shards"),
        ("part-99.parquet", r"part-99\.parquet: it is not a \.parquet file"),
    ],
)
def test_read_questions_irregular_directory_error_names_cause(shards, name, message):
    (shards / name).touch()
    with pytest.raises(UserError, match=message):
        read_questions(shards, labelled=True)


def test_read_questions_glob_without_match_is_rejected(shards):
    with pytest.raises(UserError, match=r"dev-\*: no such file"):
        read_questions(shards / "dev-*", labelled=True)


def test_read_questions_saved_data_set_requires_one_complete_split(tmp_path):
    QUESTION_WRITERS["saved-data-set"](tmp_path / "train", QUESTIONS)
    (tmp_path / "train/cache-1.arrow").write_text("the result of a map")
    (tmp_path / "dataset_dict.json").write_text(json.dumps({"splits": ["train"]}))
    assert read_questions(tmp_path, labelled=True) == QUESTIONS
    (tmp_path / "dataset_dict.json").write_text(json.dumps({"splits": ["train", "test"]}))
    with pytest.raises(UserError, match="several splits: train, test"):
        read_questions(tmp_path, labelled=True)
    (tmp_path / "train/data-00001.arrow").unlink()
    with pytest.raises(UserError, match=r"no such file: .*data-00001\.arrow"):
        read_questions(tmp_path / "train", labelled=True)


def test_fingerprint_source_depends_only_on_shard_content(shards, preprocessor):
    fingerprint = preprocessor.fingerprint_source(str(shards))
    moved = shards.rename(shards.with_name("moved"))
    (moved / "README.md").touch()
    assert preprocessor.fingerprint_source(str(moved / "*.parquet")) == fingerprint
    (moved / "part-3.parquet").unlink()
    assert preprocessor.fingerprint_source(str(moved)) != fingerprint


def test_train_shards_resume_until_one_changes(shards, tmp_path):
    def run_training(source):
        inputs = {"data.train": str(source), "data.dev": str(CASES / "dev.json")}
        overrides = inputs | SHORT_BUDGET | {"model.words.vectors": []}
        return train("fast", overrides, out=tmp_path / "run")

    run = run_training(shards)
    assert run_training(shards / "*.parquet").manifest.assets == run.manifest.assets
    with pytest.raises(UserError, match="specified twice"):
        predict(run, shards, shards / "part-0.parquet", force=True)
    (shards / "part-3.parquet").unlink()
    with pytest.raises(UserError, match=r"data\.train: the content of .* has changed"):
        run_training(shards / "*.parquet")
