"""Translation metrics and significance tests. This package does not import JAX."""
