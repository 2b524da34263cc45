"""Corpus readers. Single-file formats yield records, which `TableReader` converts to pairs."""
