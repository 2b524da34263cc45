"""Parsing and dispatch. Commands import JAX only when they run."""
