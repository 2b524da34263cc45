import numpy as np
import pytest

from collab_nmt.model.output_projection import top_k


@pytest.mark.parametrize(("size", "count"), [(8, 9), (65, 1), (1000, 5), (1024, 1)])
def test_top_k_equals_full_sort(size, count):
    scores = np.random.default_rng(0).normal(size=(50, size)).astype("f")
    scores[0, -5:] += 9  # The highest scores are all in the last block.
    scores[1, :-count] = -np.inf
    expected = np.argsort(-scores)[:, :count]
    values, indices = top_k(scores, count)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(scores, expected, 1))
