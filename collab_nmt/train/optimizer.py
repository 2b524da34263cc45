"""The optimizer, without its learning rate."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from collab_nmt.config import Config
from collab_nmt.model.transformer import Params, make_layer_matrix_mask


def get_optimizer(config: Config) -> optax.GradientTransformation:
    """Clipping, Adam or Muon, and weight decay. The train step applies the learning rate."""
    settings = config.optimizer
    transform = optax.scale_by_adam(settings.beta1, settings.beta2)
    if settings.name == "muon":
        transforms = {"muon": _scale_by_stacked_muon(settings.beta1), "adam": transform}
        transform = optax.partition(transforms, _label_params)
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        transform,
        optax.add_decayed_weights(settings.weight_decay, lambda p: jax.tree.map(_is_matrix, p)),
    )


def _scale_by_stacked_muon(beta: float) -> optax.GradientTransformation:
    """Optax's Muon on stacks of equally shaped matrices, which run as a few batched matmuls."""
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.scale_by_muon(
        beta=beta,
        # With this preconditioner, three Newton-Schulz steps train as well as the usual five.
        ns_steps=3,
        preconditioning="schatten",
        weight_dimension_numbers=lambda stacks: dict.fromkeys(stacks, axes),
    )

    def stack_by_shape(tree: PyTree) -> dict[str, Array]:
        leaves = jax.tree.leaves(tree)
        shapes = dict.fromkeys(x.shape for x in leaves)
        return {str(shape): jnp.stack([x for x in leaves if x.shape == shape]) for shape in shapes}

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        stacks, state = muon.update(stack_by_shape(grads), state)
        matrices = {shape: iter(stacked) for shape, stacked in stacks.items()}
        # Matching the RMS of Adam's updates lets both optimizers share one learning rate.
        updates = jax.tree.map(
            lambda x: 0.2 * max(x.shape) ** 0.5 * next(matrices[str(x.shape)]), grads
        )
        return updates, state

    return optax.GradientTransformation(lambda params: muon.init(stack_by_shape(params)), update)


def _is_matrix(x: Array) -> bool:
    return x.ndim == 2


def _label_params(params: Params) -> PyTree:
    return jax.tree.map(lambda x: "muon" if x else "adam", make_layer_matrix_mask(params))
