import pytest

from tests.helpers import build_trainer


@pytest.mark.parametrize(("crop_until", "expected_max_length"), [(None, 8), (8, 11), (24, 27)])
def test_batch_sampler_with_cropping_grows_crops_then_uses_full_contexts(
    preprocessor, crop_until, expected_max_length
):
    overrides = {"train.crop": 8, "train.crop_until": crop_until, "train.crop_share": 0.8}
    sampler = build_trainer(preprocessor, "fast", overrides, epochs=2).batch_sampler
    lengths = [int(sampler.get_batch(step).length.max()) for step in range(sampler.total_steps)]
    cropped_lengths = lengths[: int(0.8 * len(lengths))]
    assert cropped_lengths[0] <= 11 and max(cropped_lengths) == expected_max_length
    assert max(cropped_lengths[: len(cropped_lengths) // 2]) <= 15
    assert max(lengths) == preprocessor.train_split.context_length.max() > expected_max_length
