import pytest

from bidaf.errors import UserError
from bidaf.inference.model_manifest import EnsembleMember
from bidaf.search.config.loader import load_search
from bidaf.storage.directory import Directory


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.encoder.cell": "gur"},
        {"grid.model.output.cell": ["lstm", "gur"]},
        {"space.model.modelling.cell.choice": ["lstm", "gur"]},
    ],
    ids=["fixed", "grid", "space"],
)
def test_search_with_unregistered_cell_names_cell_plugins_variable_and_closest_name(overrides):
    with pytest.raises(UserError, match=r"no cell 'gur'.*BIDAF_PLUGINS.*mean gru\?"):
        load_search("fast", overrides)


@pytest.mark.parametrize(
    ("settings", "component"),
    [
        ({"model.encoder.cell": "elman"}, "cell 'elman'"),
        ({"model.extra.shapes.enabled": True}, "embedding 'shapes'"),
    ],
)
def test_stored_model_without_its_plugin_names_component(tmp_path, settings, component):
    member = EnsembleMember(name="member", settings=settings, assets={}, weights_file="", f1=0)
    with pytest.raises(UserError, match=f"no {component} is registered.*BIDAF_PLUGINS"):
        member.parse_model_settings(Directory(tmp_path))
