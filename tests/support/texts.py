"""A Hypothesis strategy for lines of text, and a small tokenizer."""

import functools
import itertools

from hypothesis import strategies as st

from collab_nmt.data.sources import synthetic
from collab_nmt.text.tokenizer import Tokenizer

LINES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n") | st.sampled_from(" .▁a"))


@functools.cache
def train_tokenizer():
    """A vocabulary of up to 500 pieces, trained on the synthetic corpus."""
    return Tokenizer.train(itertools.chain(*synthetic.generate_pairs("valid", "de", "en")), 500)
