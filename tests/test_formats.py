"""Format 1 must open in every later release. The files in formats/1 are never regenerated.

They contain no weights or data: the tests generate those, with the recorded names and shapes.
"""

import hashlib
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

from analysis import leaderboard, overfitting
from bidaf import Predictor, Run
from bidaf.runs.search_config import FixedConfig
from bidaf.search.samplers.factory import create_sampler
from bidaf.search.schedulers import create_scheduler
from bidaf.search.state import SearchState
from bidaf.settings import unflatten_dict
from bidaf.storage.assets import Asset
from bidaf.storage.tensor_files import serialize_arrays
from bidaf.train.settings import TrialSettings
from bidaf.train.trainer import Trainer
from tests.helpers import CPU, ROOT, make_question, make_split, train_steps

FORMAT_1_DIRECTORY = ROOT / "tests/formats/1"
QUESTION, CONTEXT = "Who built the mill?", "Ann Lee built the old mill in 1702."


def serialize_asset(columns, **meta):
    """Return the bytes of an Arrow asset in the layout of format 1."""
    arrays = {name: pa.LargeListArray.from_arrays([0, len(v)], v) for name, v in columns.items()}
    row = pa.record_batch(arrays, metadata={"meta": json.dumps(meta)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, row.schema) as writer:
        writer.write(row)
    return sink.getvalue().to_pybytes()


def make_sine_array(shape, phase):
    """Return deterministic values that depend on no random number generator."""
    return (0.4 * np.sin(phase + 1.7 * np.arange(np.prod(shape)))).reshape(shape).astype(np.float32)


def build_assets():
    words = pa.array(["", "the", "mill", "built", "Who"], pa.large_string())
    table = np.append(np.zeros(4), make_sine_array([16], 0)).astype(np.float16)
    characters = pa.array(list(b"abcdeilmt"), pa.uint32())
    return {
        "vocabulary": serialize_asset({"words": words, "characters": characters}, max_answer=15),
        "vectors.glove": serialize_asset(
            {
                "words": words[1:],
                "table": pa.array(table),
                "mean": pa.array(make_sine_array([4], 1)),
            },
            source="v",
        ),
        "subwords": serialize_asset({"pieces": pa.array(["mi", "ll", "t"], pa.large_string())}),
    }


def write_released_model(directory):
    """Write a model of format 1 with generated weights and assets, and return `directory`."""
    model = json.loads((FORMAT_1_DIRECTORY / "model.json").read_text())
    (member,), shapes = (
        model["members"],
        json.loads((FORMAT_1_DIRECTORY / "shapes.json").read_text()),
    )
    (directory / "assets").mkdir()
    for role, content in build_assets().items():
        member["assets"][role] = key = hashlib.sha256(content).hexdigest()[:32]
        (directory / f"assets/{key}.arrow").write_bytes(content)
    weights = {
        name: make_sine_array(shape, phase) for phase, (name, shape) in enumerate(shapes.items())
    }
    (directory / member["weights_file"]).write_bytes(serialize_arrays(weights))
    (directory / "model.json").write_text(json.dumps(model))
    return directory


def test_predictor_released_model_returns_the_recorded_answer(tmp_path):
    answer = Predictor(write_released_model(tmp_path), "cpu").ask(QUESTION, CONTEXT)
    expected = json.loads((FORMAT_1_DIRECTORY / "answer.json").read_text())
    assert answer.text == expected.pop("text")
    assert {name: getattr(answer, name) for name in expected} == pytest.approx(expected, rel=1e-4)


def test_run_released_format_loads_every_field(tmp_path):
    run = Run(shutil.copytree(FORMAT_1_DIRECTORY / "run", tmp_path / "run"))
    recorded = json.loads((FORMAT_1_DIRECTORY / "run/trials/0000/trial.json").read_text())
    (trial,) = run.trials
    assert trial.model_dump(exclude_unset=True) == recorded
    assert run.manifest.search.space
    assert (
        leaderboard(run)[0]["f1"] == overfitting(run)[0]["f1"] == trial.get_best_evaluation("f1").f1
    )


def test_sampler_config_of_a_released_run_is_not_repeated(tmp_path):
    run = Run(shutil.copytree(FORMAT_1_DIRECTORY / "run", tmp_path / "run"))
    (trial,), search = run.trials, run.manifest.search
    point = FixedConfig(params=trial.params, values=trial.params)
    search = search.model_copy(update={"points": [point, point]})
    for trials in [], [trial]:
        sampler = create_sampler(create_scheduler(SearchState(search, run.manifest.rungs, trials)))
        assert (sampler.ask(1).params == trial.params) == (not trials)


@pytest.mark.parametrize("optimizer", ["muon", "adadelta", "adamw"])
def test_trainer_released_checkpoint_resumes_to_the_recorded_weights(optimizer):
    """The `muon` checkpoint uses the `fast` preset, so it has verifier, coverage and word match."""
    released = json.loads((FORMAT_1_DIRECTORY / f"checkpoints/{optimizer}.json").read_text())
    split = make_split(make_question(CONTEXT, "Ann Lee", text=QUESTION)).asset
    assets = {role: Asset(pa.py_buffer(content)) for role, content in build_assets().items()}
    settings = TrialSettings.model_validate(unflatten_dict(released["settings"]))
    trainer = Trainer(settings, 9, assets | {"train": split, "dev": split}, CPU)
    state = {}
    for phase, (name, shape) in enumerate(released["shapes"].items()):
        tensor = torch.tensor(make_sine_array(shape, phase))
        state[name] = tensor.abs() if name.startswith("optimizer.") else tensor
    trainer.load_state_dict(state | {"counters": torch.tensor([1, 1, 1])})
    train_steps(trainer, 2)
    assert [name for name, _ in trainer.model.named_parameters()] == released["parameters"]
    assert {name: list(t.shape) for name, t in trainer.state_dict().items()} == released["shapes"]
    sums = [parameter.detach().double().sum() for parameter in trainer.model.parameters()]
    # Muon orthogonalizes in bfloat16 on a CPU that supports it.
    np.testing.assert_allclose(sums, released["weight_sums"], atol=5e-3)
    np.testing.assert_allclose(
        trainer.predict_dev_log_probs().values, released["dev_log_probs"], atol=5e-3
    )


def test_arrow_files_retain_their_released_columns(asha_run):
    released = json.loads((FORMAT_1_DIRECTORY / "arrow_columns.json").read_text())
    trial, best = asha_run.rank_trials()[0]
    paths = {
        "answers": trial.get_answers_path(best.step),
        "log-probs": trial.get_log_probs_path(best.step),
    }
    for name, key in asha_run.manifest.assets.items():
        paths[re.split("[ .]", name)[0]] = f"assets/{key}.arrow"
    for kind, expected in released.items():
        schema = pa.ipc.open_file(asha_run.directory.memory_map(paths[kind])).schema
        columns = {field.name: str(field.type.value_type) for field in schema}
        assert columns.items() >= expected["columns"].items(), kind
        assert set(json.loads(schema.metadata[b"meta"])) >= set(expected["meta"]), kind
