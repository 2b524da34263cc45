"""Matmuls and the dense layer, in floating point or, for inference, in int8."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int8


class QuantizedMatrix(NamedTuple):
    """A matrix as `values * scales`, with one scale for each row or for each column."""

    values: Int8[Array, "rows columns"]
    scales: Float[Array, "#rows #columns"]

    @classmethod
    def quantize(cls, matrix: Float[Array, "rows columns"], axis: int) -> QuantizedMatrix:
        """Symmetric quantization: the largest magnitude along `axis` maps to 127."""
        scales = jnp.maximum(jnp.abs(matrix).max(axis, keepdims=True), 1e-30) / 127
        return cls(jnp.round(matrix / scales).astype(jnp.int8), scales)


type Matrix = Float[Array, "inputs outputs"] | QuantizedMatrix


def matmul(x: Float[Array, "*batch inputs"], matrix: Matrix) -> Float[Array, "*batch outputs"]:
    """`x @ matrix` in the dtype of `matrix`. For int8, each row of `x` has its own scale."""
    # With more than one batch axis, XLA transposes each activation for the weight gradient.
    rows = x.reshape(-1, x.shape[-1])
    if isinstance(matrix, QuantizedMatrix):
        values, scales = QuantizedMatrix.quantize(rows, axis=1)
        int32_product = jnp.dot(values, matrix.values, preferred_element_type=jnp.int32)
        result = int32_product * scales * matrix.scales
    else:
        result = rows.astype(matrix.dtype) @ matrix
    return result.reshape(*x.shape[:-1], -1)


class Dense(nn.Module):
    features: int
    dtype: DTypeLike
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        if self.is_initializing():
            self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
            if self.use_bias:
                self.param("bias", nn.initializers.zeros, (self.features,))
        kernel: Matrix = self.get_variable("params", "kernel")
        y = matmul(x, kernel if isinstance(kernel, QuantizedMatrix) else kernel.astype(self.dtype))
        if not self.use_bias:
            return y
        # Added in float32: XLA's CPU backend is slow to sum a bfloat16 bias's gradient.
        return (y + self.get_variable("params", "bias")).astype(y.dtype)
