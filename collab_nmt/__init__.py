"""One translation model, two decoders: autoregressive and non-autoregressive."""

from typing import TYPE_CHECKING, Any

from collab_nmt.errors import UserError

if TYPE_CHECKING:
    from collab_nmt.inference.translator import Translator

__version__ = "0.2.0.dev0"
__all__ = ["Translator", "UserError"]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `--help` and data preparation do not import JAX.
    if name == "Translator":
        from collab_nmt.inference.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
