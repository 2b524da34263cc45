"""The arguments of a train step, for a small model and a packed batch."""

import jax
import numpy as np

from collab_nmt.data.packing import BatchShape
from collab_nmt.devices import DeviceSpec
from collab_nmt.train.device_defaults import get_microbatch_tokens
from collab_nmt.train.optimizer import get_optimizer
from collab_nmt.train.sharding import make_mesh, plan_sharding
from collab_nmt.train.state import TrainState
from scripts.roofline import programs
from tests.support import models

CPU = DeviceSpec(is_cpu=True, has_bfloat16=True)
# Three groups of two rows, so that a fourth device or microbatch has only padding.
PACKED_ROWS = [[0, 1, 2], [3], [4, 5], [6, 7], [8], [9, 10, 11]]


def make_step_inputs(config, examples, rows=PACKED_ROWS, device_count=1):
    """Returns (model, plan, state, batch)."""
    model, params = models.make_model(config)
    model = model.clone(remat=config.train.remat)
    params = jax.tree.map(np.array, params)  # A copy, because the step donates its state.
    optimizer_state = get_optimizer(config).init(params)
    state = TrainState(np.int32(0), params, optimizer_state, np.float32(4), np.int32(0))
    shape, mesh = BatchShape(len(rows), 22, 22, 3), make_mesh(config, jax.devices()[:device_count])
    plan = plan_sharding(config, shape, mesh, get_microbatch_tokens(config, model, shape, CPU))
    batch = models.make_batch(examples, rows)
    example_ids = plan.get_local_rows(batch.example_ids)
    batch = jax.tree.map(lambda x: np.pad(x, ((0, len(example_ids) - len(x)), (0, 0))), batch)
    batch = batch._replace(example_ids=example_ids)
    return model, plan, plan.shard_state(state), plan.shard_batch(batch)


def make_abstract_step(config, device_count):
    """Returns (step, state, batch) for CPU devices, without allocating an array."""
    return programs.make_abstract_step(config, make_mesh(config, jax.devices()[:device_count]), CPU)
