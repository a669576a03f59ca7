"""Input over a documented limit is rejected by a process with too little memory to load it."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.helpers import ROOT, YAML_ALIAS_BOMB

MEMORY_LIMITED_SCRIPT = (
    "import resource, runpy, sys; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def write_oversized_file(path):
    with path.open("wb") as file:
        file.truncate(2_100_000_000)


def write_repeated_rows(path):
    contexts = pa.DictionaryArray.from_arrays([0] * 3000, ["word " * 200_000])
    rows = pa.table({"id": range(3000), "question": ["Who?"] * 3000, "context": contexts})
    parquet.write_table(rows, path, store_schema=False, dictionary_pagesize_limit=1 << 21)


def make_question_writer(question, context):
    row = {"id": 1, "question": question, "context": context, "answers": []}
    return lambda path: path.write_text(json.dumps(row))


CASES = {
    "large.yaml": (write_oversized_file, "the limit for a search file"),
    "aliases.yaml": (lambda path: path.write_text(YAML_ALIAS_BOMB), "aliases expanded"),
    "deep.yaml": (lambda path: path.write_text("a: " + "[" * 50_000), "20 levels"),
    "large.json": (write_oversized_file, "the limit for one file"),
    "compressed.json.gz": (
        lambda path: path.write_bytes(gzip.compress(b" " * 10_000_000) * 210),
        "the limit for one file",
    ),
    "compressed.parquet": (write_repeated_rows, "the limit for one file"),
    "context.json": (make_question_writer("Who?", "a " * 2_600_000), "5,000,000 characters"),
    "question.json": (make_question_writer("who " * 501, "Ann."), "500 words"),
    "unspaced-question.json": (make_question_writer("a," * 300_000, "Ann."), "10,000 characters"),
}


@pytest.mark.parametrize("name", CASES)
def test_command_input_over_limit_is_rejected_within_1_gb(tmp_path, name):
    path, (write, message) = tmp_path / name, CASES[name]
    write(path)
    is_search = name.endswith(".yaml")
    args = ("bidaf.search", "check", path) if is_search else ("bidaf", "evaluate", path, path)
    result = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *args],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert result.returncode == 2 and message in " ".join(result.stderr.split()), result.stderr
