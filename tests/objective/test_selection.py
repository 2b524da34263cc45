import numpy as np
import pytest

from collab_nmt.objective.selection import select_by_confidence
from collab_nmt.sequences import pad_sequences


@pytest.mark.parametrize(
    ("rule", "expected_positions"),
    [("high-inter", [0, 2]), ("high-union", [0, 1]), ("low-inter", [2, 3]), ("low-union", [1, 3])],
)
def test_select_by_confidence_follows_the_rule(rule, expected_positions):
    ar_confidence = np.array([[0.8, 0.9, 0.5, 0.2, 1.0, 0.0]])
    nar_confidence = np.array([[0.7, 0.1, 0.6, 0.3, 1.0, 0.0]])
    target, loss_mask = pad_sequences([[9] * 5], 1, 6), np.arange(6)[None] < 4
    mask = select_by_confidence(rule, target, loss_mask, ar_confidence, nar_confidence)
    assert np.flatnonzero(mask).tolist() == expected_positions
