"""The `evaluate` command."""

import argparse
from typing import get_args

from collab_nmt.cli.files import check_output, read_aligned_lines, read_input
from collab_nmt.cli.parser import Parser, Subparsers, add_command
from collab_nmt.config.schema import Convention


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, evaluate)
    parser.add_path("hypothesis", "The translations, as plain text.", required=True)
    parser.add_paths(
        "reference", "A reference, line for line. Repeat it for several.", required=True
    )
    parser.add_argument("--target_lang", default="", metavar="L", help="Selects BLEU's tokenizer.")
    add_tokenize_flag(parser)
    parser.add_path("source", "The source text. Adds COMET.")
    parser.add_path("baseline", "Another system's translations. Adds a significance test.")
    conventions = [name for name in get_args(Convention) if name != "none"]
    parser.add_argument("--convention", choices=conventions, help="Adds a paper's tokenized BLEU.")


def add_tokenize_flag(parser: Parser) -> None:
    parser.add_argument(
        "--tokenize",
        metavar="NAME",
        help="sacreBLEU's tokenizer, such as 13a, intl, char or zh. Default: by the language.",
    )


def evaluate(arguments: argparse.Namespace) -> None:
    """Score translations: BLEU, chrF++, repetition, BLEU by length, significance."""
    from collab_nmt.evaluate.summary import iter_summary_lines

    check_output(None, inputs=[])
    hypotheses = read_input(arguments.hypothesis)
    reference_sets = [
        read_aligned_lines(hypotheses, x, arguments.hypothesis) for x in arguments.reference
    ]
    texts = [hypotheses, *reference_sets]
    while len(hypotheses) > 1 and not any(lines[-1].strip() for lines in texts):
        for lines in texts:
            lines.pop()
    sources, baseline = (
        path and read_aligned_lines(reference_sets[0], path, arguments.reference[0])
        for path in (arguments.source, arguments.baseline)
    )
    language, convention, tokenize = arguments.target_lang, arguments.convention, arguments.tokenize
    for line in iter_summary_lines(
        hypotheses, reference_sets, language, sources, baseline, convention, tokenize
    ):
        print(line, flush=True)
