"""An argument parser that raises `UserError` with a one-line message."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from collab_nmt.config.overrides import Setting
from collab_nmt.config.schema import CORPUS_KEYS
from collab_nmt.errors import UserError, make_unknown_name_error
from collab_nmt.filesystem import to_path

if TYPE_CHECKING:
    Subparsers = argparse._SubParsersAction["Parser"]
else:
    Subparsers = Any


def add_command(subparsers: Subparsers, run: Callable[[argparse.Namespace], None]) -> Parser:
    """Adds a subcommand that calls `run`, with the function's name and docstring."""
    parser = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def _parse_path(text: str) -> Path:
    try:
        return to_path(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error).removesuffix(".")) from None


class _StoreOnce(argparse.Action):
    """Rejects a flag that is repeated with another value. argparse would keep only the last."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        first = vars(namespace).setdefault("first_values", {}).setdefault(self.dest, value)
        if first != value:
            parser.error(f"{flag} takes one value, but is given as '{first}' and as '{value}'")
        setattr(namespace, self.dest, value)


class _JoinCorpora(argparse.Action):
    """Joins the values of a repeated flag with commas."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        values = dict.fromkeys([getattr(namespace, self.dest), value])
        setattr(namespace, self.dest, ",".join(filter(None, values)))


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def parse_strictly(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        if unknown and not unknown[0].startswith("-"):
            flags = ("input", "config", "hypothesis", "workdir")
            flag = next(x for x in flags if f"--{x}" in self._option_string_actions)
            self.error(f"'{unknown[0]}' needs a flag before it, as in --{flag}={unknown[0]}")
        if unknown:
            raise make_unknown_name_error(
                "option", unknown[0].partition("=")[0], self._option_string_actions
            )
        return arguments

    def add_path(self, name: str, help_text: str, required: bool = False) -> None:
        self.add_argument(
            f"--{name}", type=_parse_path, required=required, metavar="PATH", help=help_text
        )

    def add_paths(self, name: str, help_text: str, required: bool = False) -> None:
        """Adds a repeatable flag, whose value is a list."""
        self.add_argument(
            f"--{name}",
            action="append",
            default=[],
            type=_parse_path,
            required=required,
            metavar="PATH",
            help=help_text,
        )

    def add_setting(self, setting: Setting, prefix: str = "") -> None:
        """Adds a flag for `setting`. Its value is a string or None, for `apply_overrides`."""
        kwargs: dict[str, Any] = {"nargs": "?", "const": "true"} if setting.type is bool else {}
        if setting.key in CORPUS_KEYS:
            kwargs["action"] = _JoinCorpora
        self.add_argument(f"--{prefix}{setting.key}", help=setting.help, metavar="X", **kwargs)
