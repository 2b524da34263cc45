"""The manual's commands and snippets, run as written but on a very small model and corpus."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from collab_nmt.cli import main
from collab_nmt.config.overrides import flatten_config
from collab_nmt.config.schema import Config
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from scripts import settings_page
from tests.support import runs

PAGES = [runs.ROOT / "README.md", *sorted((runs.ROOT / "docs").glob("*.md"))]
SMALL_RUN_FLAGS = [
    flag for flag in runs.make_flags()[1:] if not flag.startswith("--config.data.train=")
]
# For commands that match these two patterns, only start-up and argument parsing are tested.
NEEDS_CLUSTER_OR_BLOCKS = re.compile(r"--distributed|--coordinator|gs://| serve ")
LONG_RUNNING = re.compile(r"soak|roofline|check_accelerator|alignment_error|benchmarks\.\w")
SETUP_COMMAND = re.compile(r"scripts/\w+\.sh|source |pip install|corpora=")
SERVER_REQUEST = re.compile("curl ")  # tests/serve/test_server.py sends these.


def test_settings_page_is_up_to_date():
    assert settings_page.PAGE_PATH.read_text() == "\n".join(settings_page.iter_page_lines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        headings = re.findall(r"^#+ (.*)", (page.parent / (name or page)).read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
        assert not anchor or anchor in anchors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_cited_settings_exist(page):
    text, keys = page.read_text(), flatten_config(Config())
    sections = "|".join({key.split(".")[0] for key in keys})
    for key in re.findall(rf"(?:`|--config\.)((?:{sections})\.\w+)", text):
        assert key in keys or key.endswith((".py", ".safetensors", ".bin", ".de", ".en"))


@pytest.fixture
def ensure_run(small_run, tmp_path, monkeypatch):
    """Enters a directory with the docs' input files. Returns a function that creates a run."""
    monkeypatch.chdir(tmp_path)
    pairs = list(synthetic.generate_pairs("valid", "de", "en"))
    multi30k = (f"data/multi30k/{name}.%s.gz" for name in ("train", "val", "test_2016_flickr"))
    for name in ("corpus/train.%s", "text.%s", "new.%s", "ref.%s", "old.%s", *multi30k):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            write_lines(Path(name % language), lines)
    write_lines(Path("deu.txt"), (f"{en}\t{de}" for de, en in pairs))
    write_lines(Path("terms.tsv"), ["Hund\thound"])
    new_pairs = synthetic.generate_pairs("test", "de", "en")
    write_lines(Path("domain.tsv"), map("\t".join, [("de", "en"), *new_pairs]))
    return lambda name: Path(name).exists() or shutil.copytree(small_run, name)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if "```" in p.read_text()], ids=lambda p: p.name)
def test_commands_and_snippets_run(page, ensure_run, cli):
    for block_language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if block_language == "python":
            exec(block, {})
            continue
        for line in block.replace("\\\n", " ").replace(":METHOD", ":nat").splitlines():
            if not (SETUP_COMMAND.match(line) or SERVER_REQUEST.match(line)):
                run_documented_command(line, ensure_run, cli)


def run_documented_command(line, ensure_run, cli):
    stdin_text, _, line = line.rpartition(" | ")
    argv = shlex.split(re.sub(r" [<>] \S+|\$corpora", "", line), comments=True)
    if argv[0] != "collab-nmt" and argv[1] != "main.py":
        flag_index = argv.index("--") if "--" in argv else len(argv)
        flag = "--help" if LONG_RUNNING.search(line) else "--list"
        if "launch" in line:
            flag = "--dry_run"
        argv.insert(flag_index, flag)
        if "NAME.py" not in line:
            subprocess.run([sys.executable, *argv[1:]], cwd=runs.ROOT, check=True)
        return
    argv = [argument.replace("configs/", f"{runs.ROOT}/configs/") for argument in argv]
    arguments = argv[1:] if argv[0] == "collab-nmt" else argv[2:]
    if NEEDS_CLUSTER_OR_BLOCKS.search(line):
        assert main.parse_arguments(arguments)
        return
    is_training = arguments[0].startswith("--config")
    for name in re.findall(rf"(?:init_from{'' if is_training else '|--workdir'})=(\S+)", line):
        ensure_run(name)
    if is_training:
        flags_by_name = {flag.partition("=")[0]: flag for flag in [*arguments, *SMALL_RUN_FLAGS]}
        if "dag" in flags_by_name["--config"]:  # The DAG has no hint.
            del flags_by_name["--config.hint.steps"]
        flags_by_name.pop("--config.train.epochs", None)  # The small run sets train.steps.
        if "--config.data.bidirectional" in flags_by_name:  # It excludes the held-out pairs.
            flags_by_name["--config.data.train"] = "--config.data.train=synthetic:train"
        arguments = flags_by_name.values()
    status, _, log = cli(*arguments, stdin=(stdin_text or "Der Hund.").encode())
    assert status == 0, log
