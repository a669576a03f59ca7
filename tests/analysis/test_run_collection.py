import pytest

from analysis import ensemble
from analysis.run_collection import RunCollection
from benchmarks.fake_search import run_fake_search
from bidaf import UserError
from bidaf.storage.assets import Asset

DEV_COLUMNS = (
    *("words", "forms", "tokens", "characters", "bounds", "contexts", "article"),
    *("ids", "questions", "paragraph", "answers", "spans", "focus"),
)


def test_run_collection_with_different_dev_data_raises(asha_run, tmp_path):
    other_run = run_fake_search(tmp_path, {"budget.trials": 1, "data.dev": "synthetic/test"})
    with pytest.raises(UserError, match="different dev data: their question ids differ"):
        ensemble([asha_run, other_run])


def test_run_collection_with_same_dev_data_under_different_asset_keys_succeeds(tmp_path):
    first, second = (run_fake_search(tmp_path / name, {"budget.trials": 1}) for name in "ab")
    dev = second.load_split("dev").asset
    # Another release may store other metadata with the same questions.
    columns = {name: dev.get_column(name) for name in DEV_COLUMNS}
    second.manifest.assets["dev"] = second.assets.put(
        Asset.from_arrays(columns, **dev.meta, extra=1)
    )
    second.directory.write_json("run.json", second.manifest.model_dump(mode="json"))
    collection = RunCollection([first, second])
    assert len({run.manifest.assets["dev"] for run in collection.runs}) == 2
