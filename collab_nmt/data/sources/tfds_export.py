"""A program that runs a TFDS builder, and writes its splits as plain text in the original order.

TFDS's download manager needs TensorFlow to extract and cannot resume, and its writers shuffle. So
the builder gets the `DownloadManager` below, and examples are read directly from its generators.
"""

import contextlib
import itertools
import json
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
import tensorflow_datasets.translate
from tqdm import tqdm

from collab_nmt.config import Download
from collab_nmt.data.formats.table import Names, find_columns, get_text
from collab_nmt.data.sources.download import extract_archive, fetch_file
from collab_nmt.data.sources.split_cache import create_temporary_directory, write_splits
from collab_nmt.data.text_io import Pair
from collab_nmt.errors import (
    EXIT_TRANSIENT_ERROR,
    EXIT_USAGE_ERROR,
    TransientError,
    UserError,
    is_transient,
    make_unknown_name_error,
)
from collab_nmt.filesystem import to_path
from collab_nmt.text.languages import Languages


class DownloadManager:
    """The part of `tfds.download.DownloadManager` that translation builders use."""

    def __init__(
        self,
        download_directory: Path,
        temporary_directory: Path,
        downloads_by_url: Mapping[str, Download],
    ) -> None:
        self.manual_dir = download_directory
        self._temporary_directory = temporary_directory
        self._downloads_by_url = downloads_by_url
        self._extracted: dict[str, Path] = {}

    def download(self, urls: Any) -> Any:
        return _map_tree(self._download, urls)

    def extract(self, paths: Any) -> Any:
        return _map_tree(self._extract, paths)

    def download_and_extract(self, urls: Any) -> Any:
        return self.extract(self.download(urls))

    def _download(self, resource: Any) -> Path:
        url = getattr(resource, "url", resource)
        download = self._downloads_by_url.get(url, Download(url, None))
        path = self.manual_dir / download.name
        if sum(other.name == download.name for other in self._downloads_by_url.values()) > 1:
            path = self.manual_dir / tfds.core.download.resource.get_dl_fname(url) / download.name
        return fetch_file(download, path)

    def _extract(self, archive: Any) -> Path:
        if (name := str(archive)) not in self._extracted:
            output_directory = self._temporary_directory / str(len(self._extracted))
            self._extracted[name] = extract_archive(to_path(name), output_directory)
        return self._extracted[name]


def export_splits(
    name: str,
    split: str,
    output_directory: Path,
    download_directory: Path,
    languages: Languages,
    downloads: Sequence[Download],
) -> None:
    """Each of `downloads` overrides TFDS's URL for the file of the same name."""
    dataset, _, variant = name.partition("/")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    with create_temporary_directory(output_directory) as temporary_directory:
        # Unlike `tfds.builder`, this never asks the network for community datasets.
        builder_class = tfds.core.registered.imported_builder_cls(dataset)
        builder = builder_class(config=variant or None, data_dir=temporary_directory / "unused")
        features = tuple(getattr(builder.info.features, "languages", None) or builder.info.features)
        if not (indices := find_columns(features, languages)):
            raise UserError(
                f"tfds:{name} has {', '.join(features)}, not {' and '.join(languages)}."
            )
        keys = tuple(features[index] for index in indices)
        # WMT's builders list their splits. Other builders reveal them after downloading.
        _check_split(name, split, getattr(builder, "subsets", [split]))

        mirrors = {download.name: download for download in downloads}
        listed = (Download(url, x.checksum) for url, x in (builder.url_infos or {}).items())
        downloads_by_url = {
            download.url: mirrors.get(download.name, download) for download in listed
        }
        manager = DownloadManager(download_directory, temporary_directory, downloads_by_url)
        splits = builder._split_generators(manager)
        if not isinstance(splits, Mapping):
            splits = {s.name: builder._generate_examples(**s.gen_kwargs) for s in splits}
        _check_split(name, split, splits)
        pairs_by_split = {str(x): _iter_pairs(splits[x], x, keys) for x in splits}
        write_splits(output_directory, pairs_by_split, languages)


def _check_split(name: str, split: str, splits: Collection[Any]) -> None:
    if split not in splits:
        raise make_unknown_name_error(f"split of {name}", split, map(str, splits))


def _iter_pairs(examples: Iterator[tuple[Any, Any]], split: str, keys: Names) -> Iterator[Pair]:
    """`keys` holds the names of the source and target features."""
    for _, example in tqdm(examples, str(split), unit=" pairs", disable=None):
        values = (example[key] for key in keys)
        texts = [value.decode() if isinstance(value, bytes) else value for value in values]
        yield get_text(keys, texts, 0), get_text(keys, texts, 1)


def _map_tree(function: Callable[[Any], Path], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _map_tree(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_map_tree(function, value) for value in tree]
    return function(tree)


def main() -> int:
    """Prints an error message to stdout, and all other output to stderr."""
    name, split, output_directory, download_directory, languages, mirrors = json.loads(sys.argv[1])
    logging.basicConfig(format="%(message)s")
    logging.getLogger("collab_nmt").setLevel(logging.INFO)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            downloads = list(itertools.starmap(Download, mirrors))
            paths = to_path(output_directory), to_path(download_directory)
            export_splits(name, split, *paths, tuple(languages), downloads)
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # Builders raise errors of every type.
        has_context = isinstance(error, UserError | TransientError)
        print(error if has_context else f"TFDS cannot build {name}: {error}")
        return EXIT_TRANSIENT_ERROR if is_transient(error) else EXIT_USAGE_ERROR
    return 0


if __name__ == "__main__":
    sys.exit(main())
