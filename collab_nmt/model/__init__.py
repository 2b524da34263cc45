"""Linen modules and array operations. This package does no I/O, timing or logging.

Axes in annotations, throughout the package:
    rows       packed rows in training; sentences or candidates in decoding
    length     token positions in a row (`source` and `target` where both occur)
    sentences  the maximum number of sentences in a row
    dim        the model's width
    vocab      the vocabulary size
"""
