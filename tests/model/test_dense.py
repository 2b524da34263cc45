import numpy as np

from collab_nmt.model.dense import QuantizedMatrix, matmul


def make_operands():
    """Operands whose rows and columns span six orders of magnitude, and the product's scales."""
    rng = np.random.default_rng(0)
    row_scales, column_scales = 10.0 ** rng.uniform(-3, 3, (6, 1)), 10.0 ** rng.uniform(-3, 3, 40)
    x, matrix = rng.normal(size=(6, 256)) * row_scales, rng.normal(size=(256, 40)) * column_scales
    x[0] = 0
    return np.float32(x), np.float32(matrix), row_scales * column_scales


def test_int8_matmul_is_accurate_at_any_row_and_column_scale():
    x, matrix, scales = make_operands()
    quantized = QuantizedMatrix.quantize(matrix, axis=0)
    assert quantized.values.dtype == np.int8
    errors = matmul(x, quantized) - np.float64(x) @ matrix
    assert np.abs(errors / scales).max() < 0.04 * 256**0.5


def test_int8_matmul_rows_are_independent():
    x, matrix, _ = make_operands()
    quantized = QuantizedMatrix.quantize(matrix, axis=0)
    np.testing.assert_array_equal(matmul(x[3:], quantized), matmul(x, quantized)[3:])
