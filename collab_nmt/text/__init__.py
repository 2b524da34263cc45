"""Tokenizer, language codes, sentence segmentation, casing and copying. No module imports JAX."""
