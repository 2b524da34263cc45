"""The input pipeline: corpora, token arrays on disk, and fixed-shape batches. No JAX."""
