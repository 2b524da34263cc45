import pytest

from collab_nmt import UserError
from collab_nmt.cli.main import parse_arguments


@pytest.mark.parametrize("key", ["data.train", "data.valid", "data.test"])
def test_repeated_corpus_flags_are_joined(key):
    arguments = parse_arguments(
        ["--config=custom", f"--config.{key}=news", f"--config.{key}=talks,web"]
    )
    assert getattr(arguments, f"config.{key}") == "news,talks,web"


@pytest.mark.parametrize(
    "command",
    [
        "train --config=demo --config=custom",
        "train --config=demo --config.train.steps=5 --config.train.steps=6",
        "train --config=demo --num_processes=2 --num_processes=3",
        "decode --workdir=a --input=x --input=y",
        "decode --workdir=a --precision=float32 --precision=int8",
        "export --workdir=a --workdir=b --output=c",
    ],
)
def test_other_flags_with_two_values_are_rejected(command):
    with pytest.raises(UserError, match="takes one value"):
        parse_arguments(command.split())


def test_flag_repeated_with_the_same_value_is_accepted():
    assert parse_arguments(["decode", "--workdir=a", "--beam=2", "--beam=2"]).beam == "2"
