"""The commands of `bidaf`. Each imports its work in its body, so that it starts fast."""

import gc
import json
from dataclasses import asdict

from bidaf.cli.console import print_next_command, print_result
from bidaf.cli.program import run_cli
from bidaf.formatting import format_scores
from bidaf.log import get_logger

logger = get_logger(__name__)


def train(preset: str, *overrides: str, out: str | None = None, demo: bool = False) -> None:
    """Train one model, with no Ray. The same command resumes it.

    Args:
        preset: A preset such as fast or baseline, or a search file that varies nothing.
        overrides: KEY=VALUE for any key of a search file, such as budget.epochs=1.
        out: The run directory, a path or a URI. The default is runs/NAME.
        demo: Use a small synthetic corpus and a small budget. Needs no network.
    """
    from bidaf.search.config.loader import load_search

    load_search(
        preset, overrides, demo=demo
    )  # An invalid file is rejected before the slow imports.
    from bidaf.search.api import train as train_model

    run = train_model(preset, overrides, out=out, demo=demo)
    _, best = run.rank_trials()[0]
    name = run.name + (" (synthetic data)" if run.synthetic else "")
    print_result(f"{name}: {format_scores(best.model_dump())} at epoch {best.epochs:.2f}")
    print_result(run.describe_baseline())
    print_next_command("analysis", "curves", run.directory)


def predict(
    model: str,
    data: str,
    *,
    out: str,
    no_answer_out: str | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    always_answer: bool = False,
    device: str | None = None,
    force: bool = False,
) -> None:
    """Answer every question of a file.

    Args:
        model: An exported model, or a run, which means its best trial.
        data: A file of questions, or a known name such as squad-v2/dev. It needs no answers.
        out: The file of predictions, as the official JSON. A name in .csv gives Id,Predicted.
        no_answer_out: The file of no-answer probabilities, for the official script.
        top_k: Write a JSON list of this many answers for each question, best first.
        threshold: Predict no answer above this no-answer probability. The default is tuned on dev.
        always_answer: Never predict no answer.
        device: cpu or cuda. The default is a GPU if there is one.
        force: Replace an existing file that is not this command's unmodified output.
    """
    from bidaf.inference.prediction_files import predict as predict_file
    from bidaf.runtime.allocator import configure_allocator

    configure_allocator()
    predictions = predict_file(
        model,
        data,
        out,
        no_answer_out=no_answer_out,
        device=device,
        force=force,
        top_k=top_k,
        threshold=threshold,
        always_answer=always_answer,
    )
    logger.info(f"Wrote {len(predictions):,} predictions to {out}")
    if no_answer_out and not always_answer:
        logger.info(
            "The official script can only remove answers. To let it search every threshold, add "
            "--always-answer."
        )
    print_next_command("bidaf", "evaluate", data, out)


def ask(
    model: str,
    *,
    context: str,
    question: str,
    top_k: int | None = None,
    threshold: float | None = None,
    always_answer: bool = False,
    device: str | None = None,
) -> None:
    """Answer one question. Prints JSON: the text, its offsets and its probabilities.

    Args:
        model: An exported model, or a run, which means its best trial.
        context: The text that may hold the answer.
        question: The question.
        top_k: Print a JSON list of this many answers, best first.
        threshold: Predict no answer above this no-answer probability. The default is tuned on dev.
        always_answer: Never predict no answer.
        device: cpu or cuda. The default is a GPU if there is one.
    """
    from bidaf.inference.answers import AnswerOptions

    options = AnswerOptions(top_k, threshold, always_answer)  # Validated before the slow imports.
    from bidaf.inference.predictor import Predictor

    predictor = Predictor(model, device)
    if predictor.manifest.synthetic:
        logger.warning("This model was trained on synthetic data.")
    answer = predictor.ask(question, context, **asdict(options))
    print_result(json.dumps(answer, default=asdict, ensure_ascii=False))
    # This skips collecting torch's objects at exit. In training, Triton would report leaks.
    gc.freeze()


def evaluate(data: str, predictions: str, *, language: str | None = None) -> None:
    """Score predictions by SQuAD 2.0's rules. Prints JSON. A missing prediction counts as wrong.

    Args:
        data: A file of questions with their answers, or a known name such as squad-v2/dev.
        predictions: The official JSON, a CSV file of Id,Predicted, or another documented format.
        language: The texts' language code. One without spaces, such as zh, is scored by characters.
    """
    from bidaf.inference.prediction_files import evaluate as evaluate_file

    print_result(json.dumps(evaluate_file(data, predictions, language=language), indent=1))


COMMANDS = {command.__name__: command for command in (train, predict, ask, evaluate)}


def main() -> None:
    """Run the console script `bidaf`."""
    run_cli("bidaf", COMMANDS)
