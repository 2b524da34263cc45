"""Exports the files that inference needs, with a model card."""

from typing import Any, Literal

from collab_nmt.errors import UserError
from collab_nmt.filesystem import get_absolute_path, write_atomically
from collab_nmt.store import ctranslate2
from collab_nmt.store.corpus_statistics import (
    read_bigram_counts,
    read_shortlist,
    write_bigram_counts,
    write_shortlist,
)
from collab_nmt.store.model_card import iter_model_card_lines
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights, serialize_weights


def export_model(
    run: RunDirectory, output: RunDirectory, format: Literal["native", "ctranslate2"] = "native"
) -> None:
    """Writes into a new or empty directory, or over an earlier export of either format."""
    config, is_native = run.read_config(), format == "native"
    if is_native and run.is_export():
        raise UserError(f"{run.path} is an export already. Copy the directory.")
    if _has_unrelated_files(output):
        raise UserError(f"{output.path} exists and is not an export. Choose another --output.")
    if get_absolute_path(output.path) == get_absolute_path(run.path):
        raise UserError(f"{run.path} is the export to convert. Choose another --output.")
    params, tokenizer = load_weights(run), run.read_tokenizer()
    settings: dict[str, Any] = {}
    if is_native:
        files = {output.weights_path.name: serialize_weights(params)}
    else:
        settings, files = ctranslate2.convert_model(config, params, tokenizer)
    results, bigram_counts = run.read_results(), read_bigram_counts(run) if is_native else None
    shortlist = read_shortlist(run) if is_native else None
    readme = "\n".join(iter_model_card_lines(config, params, len(tokenizer), results, is_native))

    # The old weights are deleted first and the new ones written last, so an interrupted export
    # does not load, and can be overwritten.
    output.path.mkdir(parents=True, exist_ok=True)
    for name in (output.weights_path.name, ctranslate2.WEIGHTS_FILE, ctranslate2.VOCABULARY_FILE):
        (output.path / name).unlink(missing_ok=True)
    extra_fields = {"format": format, "results": results} | settings
    output.write_config(config, run.read_corpus_hashes(), tokenizer, "export", extra_fields)
    write_atomically(output.tokenizer_path, tokenizer.model)
    write_bigram_counts(output, bigram_counts)
    write_shortlist(output, shortlist)
    write_atomically(output.path / "README.md", readme.encode())
    for name, content in files.items():
        write_atomically(output.path / name, content)


def _has_unrelated_files(output: RunDirectory) -> bool:
    """Whether `output` is a file, or a non-empty directory that is not an export."""
    directory = output.path
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return False
    try:
        return not output.is_export()
    except UserError:
        return True
