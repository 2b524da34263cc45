"""Prints the aligner's error rate (AER) against gold word alignments.

    python -m scripts.alignment_error PAIRS GOLD [SOURCE TARGET ...]

PAIRS has lines of `source ||| target`. GOLD has their links, which are 1-based and all
treated as sure. Further pairs of files add training text for the aligner.
"""

import argparse
from pathlib import Path

from sacremoses import MosesTokenizer

from collab_nmt.data.fertility import align_words, read_pharaoh
from collab_nmt.data.formats.parallel import read_parallel
from collab_nmt.data.text_io import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("gold", type=Path)
    parser.add_argument("extra_paths", type=Path, nargs="*")
    arguments = parser.parse_args()

    pairs = [line.split("|||") for line in read_lines(arguments.pairs)]
    tokenize = MosesTokenizer().tokenize
    for paths in zip(arguments.extra_paths[::2], arguments.extra_paths[1::2], strict=True):
        for pair in read_parallel(*paths):
            pairs.append([tokenize(line, return_str=True, escape=False) for line in pair])

    alignments = align_words(*([pair[side].lower() for pair in pairs] for side in (0, 1)))
    match_count = link_count = 0
    for gold_links, links in zip(read_pharaoh(arguments.gold), alignments, strict=False):
        match_count += len({(source - 1, target - 1) for source, target in gold_links} & set(links))
        link_count += len(set(gold_links)) + len(links)
    error_rate = 100 * (1 - 2 * match_count / link_count)
    print(f"AER {error_rate:.1f}, after training on {len(pairs):,} pairs")


if __name__ == "__main__":
    main()
