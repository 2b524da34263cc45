"""Large matmuls in JAX, which measure the device's attainable FLOP/s."""

import jax
import jax.numpy as jnp
import numpy as np

from scripts.benchmarks.engines.worker import read_job, serve_rounds

MATMULS_PER_ROUND = 4


@jax.jit
def square_matrix(matrix: jax.Array) -> jax.Array:
    accumulator_dtype = jnp.int32 if matrix.dtype == jnp.int8 else jnp.float32
    return jnp.matmul(matrix, matrix, preferred_element_type=accumulator_dtype)


if __name__ == "__main__":
    job = read_job()
    values = np.random.default_rng(0).integers(-100, 100, (job.size, job.size), np.int8)
    matrix = jnp.asarray(values).astype(job.precision)

    def run_round() -> tuple[int, list[str]]:
        jax.block_until_ready([square_matrix(matrix) for _ in range(MATMULS_PER_ROUND)])
        return MATMULS_PER_ROUND * 2 * job.size**3, [jax.devices()[0].device_kind]

    serve_rounds(run_round, run_round)
