import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import torch

from benchmarks.fixtures import prepare_trial_assets
from bidaf.data.collation import Collator
from bidaf.data.split import TokenizedSplit
from bidaf.data.tokenization import tokenize_questions
from bidaf.data.types import Answer, Question
from bidaf.data.windows import make_sliding_windows
from bidaf.runs.reader import Run
from bidaf.search.api import execute_search
from bidaf.search.config.loader import load_search
from bidaf.search.executors.base import Executor
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.schedulers import Decision
from bidaf.search.space import SearchSpace
from bidaf.train.trainer import Trainer
from cluster.local import find_free_port, kill_process_tree

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests/cases"
CPU, GPU = torch.device("cpu"), torch.device("cuda")
SHORT_BUDGET = {"budget.epochs": 0.2}
YAML_ALIAS_BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{name}: &{name} [{','.join([f'*{previous_name}'] * 9)}]\n"
    for previous_name, name in zip("abcdefgh", "bcdefghi", strict=True)
)


class ScriptedExecutor(Executor):
    """An executor that calls `script(controller)`, so that a test can drive the controller."""

    def __init__(self, script):
        self._script = script

    def run(self, controller):
        self._script(controller)


def run_local_search(run_directory, file, overrides=(), script=None, demo=True):
    """Run a real search in this process: one trial after another, or as `script` drives it."""
    executor = ScriptedExecutor(script) if script else LocalExecutor()
    return execute_search(
        load_search(file, overrides, demo=demo), run_directory, ["search"], executor
    )


def deliver_result(controller, trial_number, result):
    """Return True if the trial continues on its worker."""
    return controller.on_trial_result(trial_number, result) == Decision.CONTINUE


def build_trainer(preprocessor, preset="fast", changes=(), epochs=1, device=CPU):
    """Return a trainer for the demo version of `preset`."""
    search = load_search(preset, dict(changes), demo=True)
    settings = SearchSpace(search).resolve_settings({})
    return Trainer(settings, epochs, prepare_trial_assets(search, settings, preprocessor), device)


def train_steps(trainer, step_count):
    """Train for `step_count` steps, and return `trainer`."""
    for _ in range(step_count):
        trainer.train_step()
    return trainer


def make_batch(model, split, question_indices, device=CPU):
    """Return one batch of the questions of `split` at `question_indices`."""
    collator = Collator(split, model.embedder.compute_features(split.words), device)
    return collator(make_sliding_windows(split, question_indices, 4000))


def make_question(context, answer=None, start=None, id="q", text="What is it?", title=""):
    """Return a question. `start` defaults to the first occurrence of `answer` in `context`."""
    start = context.find(answer) if answer and start is None else start
    return Question(id, text, context, title, (Answer(answer, start),) if answer else ())


def make_split(*questions, language="en"):
    """Return a tokenized split of `questions`."""
    return TokenizedSplit(tokenize_questions(questions, language))


def to_flat_row(question):
    """Return `question` as a row of a JSON Lines file."""
    answers = {
        "text": [a.text for a in question.answers],
        "answer_start": [a.start for a in question.answers],
    }
    return {
        "id": question.id,
        "title": question.title,
        "question": question.text,
        "context": question.context,
        "answers": answers,
    }


def write_questions(path, questions):
    """Write `questions` as JSON Lines, and return `path`."""
    path.write_text("".join(json.dumps(to_flat_row(question)) + "\n" for question in questions))
    return path


def start_process(module, *args, log, env=None, **options):
    """Start `python -m module`, with its stdout and stderr in the file `log`."""
    with open(log, "w") as output:
        command = [sys.executable, "-m", module, *map(str, args)]
        environment = os.environ | (env or {})
        return subprocess.Popen(command, stdout=output, stderr=output, env=environment, **options)


def run_command(module, *args, expect=0, env=None, under=(), **options):
    """Run `python -m module` under the wrapper command `under`, and assert exit code `expect`."""
    result = subprocess.run(
        [*under, sys.executable, "-m", module, *map(str, args)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=600,
        **options,
    )
    assert result.returncode == expect, result.stdout + result.stderr
    assert expect != 2 or "Traceback" not in result.stderr
    return result


def wait_until(condition, process=None, seconds=240):
    """Return the first true value of `condition()`. Fail on timeout, or if `process` exits."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        assert process is None or process.poll() is None, "the process exited first"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def open_viewer(program, *arguments):
    """Start a viewer on a free loopback port, and yield a function that requests JSON from it."""
    port, executable = find_free_port(), Path(sys.executable).with_name(program)
    server = subprocess.Popen([executable, *arguments, "--host=127.0.0.1", f"--port={port}"])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    def request_json(url_path, body=None):
        """Return None for what the viewer has not loaded yet."""
        url, content = f"http://127.0.0.1:{port}/{url_path}", body and json.dumps(body).encode()
        request = urllib.request.Request(url, content, {"Content-Type": "text/plain"})
        try:
            return json.load(opener.open(request))
        except urllib.error.HTTPError as error:
            assert error.code == 404, error.read()

    try:
        wait_until(is_listening, server)
        yield request_json
    finally:
        kill_process_tree(server)


def load_journal_study(run):
    """Return the study of a run's `optuna.log`."""
    from optuna import load_study
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    backend = JournalFileBackend(str(run.directory.local / "optuna.log"))
    return load_study(study_name=None, storage=JournalStorage(backend))


def read_trials(run_directory):
    """Return the trials of a run, or an empty list if the run does not exist yet."""
    return Run(run_directory).trials if Path(run_directory, "run.json").exists() else []


def copy_run(run, destination):
    """Copy the directory of `run`, and return `destination`."""
    return shutil.copytree(run.directory.local, destination)


def read_best_weights(run, trial_number=0):
    """Return the bytes of the weights file of a trial's best evaluation."""
    trial = run.trials[trial_number]
    return run.directory.read_bytes(
        trial.get_weights_path(trial.get_best_evaluation(run.objective).step)
    )
