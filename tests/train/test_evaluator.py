import numpy as np

from bidaf.runtime.state_dicts import serialize_state_dict
from bidaf.train.evaluator import compute_evaluation_steps
from tests.helpers import build_trainer, train_steps


def test_evaluation_between_steps_does_not_affect_training(preprocessor):
    overrides = {"model.words.trainable_copy": True}
    evaluated, control = (
        train_steps(build_trainer(preprocessor, "fast", overrides), 3) for _ in range(2)
    )
    evaluated.create_evaluator().compute_metrics(evaluated.predict_dev_log_probs())
    expected_weights = train_steps(control, 3).serialize_ema_weights()
    assert train_steps(evaluated, 3).serialize_ema_weights() == expected_weights


def test_evaluation_with_averaging_uses_ema_weights(preprocessor):
    unaveraged, averaged = (
        train_steps(build_trainer(preprocessor, "fast", {"train.averaging": decay}), 5)
        for decay in (0, 0.9)
    )
    expected_weights = serialize_state_dict(unaveraged.model.state_dict())
    assert serialize_state_dict(averaged.model.state_dict()) == expected_weights
    assert not np.allclose(
        unaveraged.predict_dev_log_probs().values, averaged.predict_dev_log_probs().values
    )


def test_evaluate_model_with_nan_weights_returns_none(preprocessor):
    trainer = build_trainer(preprocessor)
    trainer.state_dict()["average.0"].fill_(np.nan)
    assert trainer.create_evaluator().evaluate_model() is None


def test_evaluation_steps_near_a_rung_are_skipped():
    for steps_per_epoch in range(2715, 2723):  # Covers every rounding of epochs to steps.
        rung_steps = {round(epochs * steps_per_epoch) for epochs in (0.25, 0.75)}
        steps = compute_evaluation_steps(
            rung_steps, round(steps_per_epoch / 2), 3 * steps_per_epoch
        )
        assert [round(step / steps_per_epoch, 2) for step in steps] == [0.25, 0.75, 1.5, 2, 2.5, 3]
