"""The model card of an exported ensemble."""

from collections.abc import Mapping

import bidaf
from analysis.ensembling.evaluation import EnsembleResult
from analysis.ensembling.redaction import redact_locations, uses_word_list
from analysis.tables import RENDERERS, escape_markdown
from bidaf.inference.decoding import ALWAYS_ANSWER
from bidaf.inference.model_manifest import ModelManifest
from bidaf.model.plugins import list_plugin_components
from bidaf.settings import PLUGINS_ENV_VAR
from bidaf.storage.assets import Asset


def list_requirements(ensemble: EnsembleResult, model: ModelManifest) -> list[str]:
    """Return a sentence for each plugin and plugin file that the model needs."""
    modules = {
        component: module
        for run in ensemble.runs.runs
        for component, module in run.manifest.plugins.items()
    }
    components = {
        component
        for member in model.members
        for component in list_plugin_components(member.settings)
    }
    files = {
        (key, member.settings[key]) for member in model.members for key in member.file_settings
    }
    return [
        f"The model requires the plugin {component}: list "
        + (f"the module {modules[component]}" if component in modules else "its module")
        + f" in {PLUGINS_ENV_VAR}."
        for component in sorted(components)
    ] + [f"Copy {name} into the model directory, for {key}." for key, name in sorted(files)]


def _list_contents(model: ModelManifest, assets: Mapping[str, Asset]) -> list[str]:
    roles = {key: role for member in model.members for role, key in member.assets.items()}
    sources = {
        assets[key].meta["source"] for key, role in roles.items() if role.startswith("vectors.")
    }
    contents = ["The characters of the training text."]
    if any(map(uses_word_list, model.members)):
        contents.append("The distinct words of the training text, sorted.")
    if sources:
        contents.append(
            f"Word vectors from {', '.join(sorted(sources))}, sorted by word. They include the "
            "training words that have a vector."
        )
    if "subwords" in roles.values():
        contents.append("A list of subwords, some of which are whole words.")
    return [*contents, "A 64-bit hash of each training question, to detect overlap in fine-tuning."]


def _format_list(sentences: list[str]) -> str:
    return "".join(f"- {escape_markdown(sentence)}\n" for sentence in sentences)


def render_model_card(
    ensemble: EnsembleResult, model: ModelManifest, assets: Mapping[str, Asset]
) -> str:
    """Return the model card as Markdown. `assets` has the model's assets by key."""
    runs, render_table = ensemble.runs, RENDERERS["markdown"]
    provenance = [
        {"run": run.name, "trials": len(run.trials), "source code": run.manifest.code}
        | {f"{name} data": run.manifest.assets[name][:12] for name in ("train", "dev")}
        | {"installed": ", ".join(map(" ".join, run.manifest.versions.items()))}
        for run in runs.runs
    ]
    behavior = (
        "It always answers." if model.threshold == ALWAYS_ANSWER else "It may predict no answer."
    )
    return f"""# BiDAF ensemble of {escape_markdown(runs.title)}

Extractive question answering, in the language `{runs.language}`. {behavior}

    python -m bidaf ask THIS_DIRECTORY --context TEXT --question TEXT

{_format_list(list_requirements(ensemble, model))}
## Scores

On {len(runs.dev_split):,} dev questions, which were also used to select the trials and their
checkpoints. Only a test score is unbiased. {ensemble.verdict} {ensemble.describe_baseline()}

{render_table(ensemble.build_score_rows())}
## Members

Selection: {ensemble.method}. Combined by mean {ensemble.combine.replace("_", "-")}.
`f1` is untuned, and `tuned_f1` has the threshold tuned out of fold.

{render_table([redact_locations(row) for row in ensemble.build_member_rows()])}
## Contents other than the weights

{_format_list(_list_contents(model, assets))}
## Provenance

{render_table(provenance)}
Exported by bidaf {bidaf.__version__}.
"""
