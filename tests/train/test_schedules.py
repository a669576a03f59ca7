import numpy as np
import pytest

from bidaf.train.schedules import ScheduleSettings


@pytest.mark.parametrize(
    ("settings", "expected_factors"),
    [
        ({"kind": "constant", "warmup": 10}, [0.1, 1, 1, 1]),
        ({"kind": "exponential", "gamma": 0.25}, [1, 0.5, 0.25, 0.125]),
        ({"kind": "linear", "decay_share": 0.5}, [1, 1, 1, 0.5]),
        ({"kind": "cosine"}, [1, 0.8536, 0.5, 0.1464]),
        ({"kind": "cyclic", "cycles": 2}, [1, 0.5, 1, 0.5]),
    ],
)
def test_lr_factor_of_each_schedule_matches_its_formula(settings, expected_factors):
    schedule = ScheduleSettings(**settings)
    factors = [schedule.compute_lr_factor(step, 100, 50) for step in (0, 25, 50, 75)]
    np.testing.assert_allclose(factors, expected_factors, atol=1e-4)
