"""Corpus sources: files, downloads, TFDS, the IWSLT14 archive and the demo grammar."""
