"""The `decode` and `score` commands."""

import argparse
import itertools
import sys
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from collab_nmt.cli import cluster
from collab_nmt.cli.evaluate import add_tokenize_flag
from collab_nmt.cli.files import (
    check_input,
    check_output,
    check_output_is_outside,
    read_aligned_lines,
    read_input,
    stream_input,
    write_output,
)
from collab_nmt.cli.parser import Parser, Subparsers, add_command
from collab_nmt.config import DecodeConfig
from collab_nmt.config.overrides import flatten_config, iter_settings
from collab_nmt.errors import UserError
from collab_nmt.text.languages import get_base_language

if TYPE_CHECKING:
    from collab_nmt.inference.translator import Translator


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, decode)
    _add_file_flags(parser)
    parser.add_paths("reference", "Also print BLEU and chrF against this file. Repeatable.")
    add_tokenize_flag(parser)
    parser.add_argument("--split", choices=("valid", "test"), help="Translate and score this set.")
    parser.add_argument(
        "--segment",
        nargs="?",
        const="true",
        metavar="X",
        help="Split each line into sentences. Default: true, or false with --split.",
    )
    parser.add_argument(
        "--nbest", type=int, metavar="N", help="Write N rows per line: line number, score, text."
    )
    add_glossary_flag(parser)
    parser.add_path("rescorer", "A run whose AR decoder ranks the candidates.")
    parser.add_argument("--trace", action="store_true", help="Print each NAR iteration on stderr.")
    add_search_flags(parser)
    cluster.add_flags(parser)

    parser = add_command(subparsers, score)
    _add_file_flags(parser)
    parser.add_path("reference", "The translations to score.", required=True)
    _add_target_flag(parser)
    parser.add_argument("--batch_size", type=int, metavar="N", help="Sentence pairs per batch.")


def add_search_flags(parser: Parser) -> None:
    _add_target_flag(parser)
    parser.add_argument("--decoder", choices=("ar", "nar"), help="Default: ar, if there is one.")
    for setting in iter_settings(DecodeConfig()):
        parser.add_setting(setting)
    parser.add_argument(
        "--precision",
        default="auto",
        help="float32, bfloat16 or int8. Default: float32 on a CPU, bfloat16 on an accelerator.",
    )


def add_glossary_flag(parser: Parser) -> None:
    parser.add_path("glossary", "A table of source terms and the translations that they must get.")


def get_search_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("decoder", *flatten_config(DecodeConfig()))}


def decode(arguments: argparse.Namespace) -> None:
    """Translate text, line for line."""
    if arguments.split and (arguments.input or arguments.reference):
        raise UserError(
            "--split selects the input and the reference. Omit --input and --reference."
        )
    if arguments.trace and (arguments.decoder == "ar" or arguments.beam or arguments.rescorer):
        raise UserError("--trace shows the NAR search. Omit --decoder=ar, --beam and --rescorer.")
    if arguments.tokenize and not (arguments.reference or arguments.split):
        raise UserError("--tokenize applies to BLEU. Give --reference or --split.")
    if arguments.segment is None:
        arguments.segment = not arguments.split
    from collab_nmt.data.prepared_dataset import PreparedDataset
    from collab_nmt.inference.translator import Translator
    from collab_nmt.store.run_directory import RunDirectory

    loaded = Translator.load(arguments.workdir, arguments.precision, arguments.process_group)
    translator = loaded.select_target(arguments.target_lang)
    options = get_search_options(arguments)
    options |= {"segment": arguments.segment, "glossary": arguments.glossary}
    options["decoder"] = "nar" if arguments.trace else arguments.decoder
    options["count"] = 1 if arguments.nbest is None else arguments.nbest
    options["rescorer"] = arguments.rescorer and Translator.load(arguments.rescorer, "float32")
    # Validates the options before waiting for input. Other processes get the primary's lines.
    worker_stream = translator.stream([], **options)
    if not arguments.process_group.is_primary:
        deque(worker_stream, 0)
        return
    test_parts: dict[str, slice] = {}
    if arguments.split:
        data = PreparedDataset(RunDirectory(arguments.workdir).data_directory)
        files = data.get_split_files(arguments.split)
        arguments.input, *arguments.reference = files if translator is loaded else files[1::-1]
        test_parts = data.read_test_parts() if arguments.split == "test" else {}
    other_inputs = [*arguments.reference, *filter(None, [arguments.glossary])]
    _check_files(arguments, other_inputs, [arguments.workdir, arguments.rescorer])
    source_lang, target_lang = translator.config.data.languages
    _print_language_notice(source_lang, target_lang, arguments.input)
    references: list[list[str]] = []
    batches: Iterable[Sequence[str]]
    if arguments.reference:
        from collab_nmt.evaluate import metrics

        lines, references = _read_files(arguments.input, arguments.reference)
        tokenize = arguments.tokenize or metrics.select_bleu_tokenizer(target_lang, references[0])
        # An unknown tokenizer name fails here, before decoding.
        metrics.make_bleu_metric(target_lang, tokenize=tokenize)
        batches = itertools.batched(lines, translator.group_size)
    else:
        batches = stream_input(arguments.input, translator.group_size)
    if arguments.trace:
        batches = _trace_lines(translator, batches, arguments)

    hypotheses, line_numbers = [], itertools.count(1)

    def format_rows(nbest_lists: list[list[Any]]) -> Iterator[str]:
        for candidates, line_number in zip(nbest_lists, line_numbers, strict=False):
            if references:
                hypotheses.append(candidates[0].text)
            for text, log_prob in candidates:
                yield f"{line_number}\t{log_prob:.4f}\t{text}" if arguments.nbest else text

    write_output(arguments.output, map(format_rows, translator.stream(batches, **options)))
    if references:
        _print_scores(hypotheses, references, test_parts, target_lang, tokenize)


def _print_scores(
    hypotheses: list[str],
    reference_sets: list[list[str]],
    parts: dict[str, slice],
    language: str,
    tokenize: str,
) -> None:
    """The scores of all lines, then those of each of `parts`."""
    from collab_nmt.evaluate import metrics

    for prefix, part in {"": slice(None), **{f"{x}: ": part for x, part in parts.items()}}.items():
        lines, references, *extra_references = (x[part] for x in (hypotheses, *reference_sets))
        scores = metrics.compute_scores(lines, references, language, tokenize, extra_references)
        print(textwrap.indent(metrics.format_scores(scores), prefix), file=sys.stderr)


def _trace_lines(
    translator: Translator, batches: Iterable[Sequence[str]], arguments: argparse.Namespace
) -> Iterator[list[str]]:
    """Prints each line's iterations, with remasked words in brackets, then yields the line."""
    options = get_search_options(arguments)
    del options["decoder"]
    options["glossary"] = arguments.glossary
    for line in itertools.chain.from_iterable(batches):
        for iteration, words in enumerate(translator.trace(line, arguments.segment, **options), 1):
            texts = (f"[{word.text}]" if word.remasked else word.text for word in words)
            print(f"iteration {iteration:2}:", *texts, file=sys.stderr)
        yield [line]


def score(arguments: argparse.Namespace) -> None:
    """Write the AR decoder's log-probability of each sentence pair, in nats."""
    from collab_nmt.inference.translator import Translator

    translator = Translator.load(arguments.workdir, "float32").select_target(arguments.target_lang)
    _check_files(arguments, [arguments.reference], [arguments.workdir])
    sources, (targets,) = _read_files(arguments.input, [arguments.reference])

    def iter_rows() -> Iterator[str]:  # A generator, so an invalid --output fails before scoring.
        yield from map("{:.4f}".format, translator.score(sources, targets, arguments.batch_size))

    write_output(arguments.output, [iter_rows()])


def _add_target_flag(parser: Parser) -> None:
    parser.add_argument(
        "--target_lang", metavar="L", help="The direction of a bidirectional model."
    )


def _add_file_flags(parser: Parser) -> None:
    parser.add_path("workdir", "A run directory, or an export.", required=True)
    parser.add_path("input", "Default: standard input.")
    parser.add_path("output", "Default: standard output.")


def _read_files(source: Path | None, references: list[Path]) -> tuple[list[str], list[list[str]]]:
    lines = read_input(source)
    source_name = source or "standard input"
    return lines, [read_aligned_lines(lines, path, source_name) for path in references]


def _check_files(
    arguments: argparse.Namespace, other_inputs: list[Path], run_directories: list[Path | None]
) -> None:
    """Rejects a closed stream, and an output that would overwrite an input or a run's file."""
    from collab_nmt.store.run_directory import RunDirectory

    check_input(arguments.input)
    check_output(arguments.output, [arguments.input, *other_inputs])
    if arguments.output:
        for run in map(RunDirectory, filter(None, run_directories)):
            test_paths = map(run.get_test_translations_path, ("ar", "nar"))
            check_output_is_outside(arguments.output, [*run.list_reserved_paths(), *test_paths])


def _print_language_notice(source: str, target: str, path: Path | None) -> None:
    """Warns if the input's suffix names the target language, or prompts on a terminal."""
    suffixes = {get_base_language(suffix[1:]) for suffix in path.suffixes[-2:]} if path else set()
    if get_base_language(target) in suffixes and get_base_language(source) not in suffixes:
        warning = f"Warning: this model translates {source} to {target}, but the input is {path}."
        print(warning, file=sys.stderr)
    elif not path and sys.stdin.isatty():
        print(f"Type a line of {source} to get {target}. Ctrl-D ends.", file=sys.stderr)
