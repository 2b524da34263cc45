import math

import pytest

from collab_nmt.config import HintConfig
from collab_nmt.objective.curriculum import compute_mask_ratio


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("fixed", [0.5, 0.5, 0.5, 0.5]),
        ("linear", [0.5, 0.625, 0.8, 1]),
        ("sqrt", [0.5, math.sqrt(7) / 4, math.sqrt(0.7), 1]),
        ("ladder", [0.5, 0.6, 0.8, 1]),
        ("exponent", [0.5, 0.5946036, 0.7578583, 1]),
    ],
)
def test_mask_ratio_follows_the_schedule(schedule, expected):
    ratios = [compute_mask_ratio(HintConfig(schedule=schedule), 3.0, t) for t in (0, 0.25, 0.6, 1)]
    assert ratios == pytest.approx(expected)


def test_mask_ratio_rises_as_the_loss_falls():
    ratios = [compute_mask_ratio(HintConfig(loss_min=2), loss, 0.3) for loss in (1e9, 6, 2, 1)]
    assert ratios == pytest.approx([0.5, math.sqrt(0.5), 1, 1])
