"""Trains the methods at equal updates, and writes their tables into docs/results.md.

Repeat the command to resume. The table of an unfinished group, or with --set, is only printed.
"""

import argparse
import sys
from pathlib import Path

from collab_nmt import UserError
from collab_nmt.filesystem import write_atomically
from scripts.benchmarks.runners import ROOT
from scripts.comparison import figure, tables, tatoeba
from scripts.comparison.experiments import run_experiment
from scripts.comparison.plan import GROUPS

RESULTS_PAGE = ROOT / "docs" / "results.md"
FIGURE_PATH = ROOT / "docs" / "quality_latency.svg"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.comparison", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=GROUPS, default=list(GROUPS), help="Default: all.")
    add("--only", nargs="*", metavar="RUN", help="Train only these runs of each group.")
    add("--multi30k", type=Path, default="data/multi30k", help="Its download directory.")
    add("--tatoeba", type=Path, help="deu.txt, the English-German table from manythings.org.")
    add("--runs", type=Path, default="runs/comparison", help="Default: runs/comparison.")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="Overrides every run.")
    add("--list", action="store_true", help="Print the run names and exit.")
    arguments = parser.parse_args()
    groups = [GROUPS[name] for name in arguments.groups]
    names = {experiment.name for group in groups for experiment in group.experiments}
    if unknown_names := sorted(set(arguments.only or ()) - names):
        parser.error(f"these groups have no run '{unknown_names[0]}'. See --list")
    if "tatoeba" in arguments.groups and not (arguments.tatoeba or arguments.list):
        parser.error("name deu.txt in --tatoeba, or omit that group from --groups")
    return arguments


def run_group(name: str, arguments: argparse.Namespace) -> None:
    group, group_directory = GROUPS[name], arguments.runs / name
    settings = {"data.dir": arguments.multi30k}
    if name == "tatoeba":
        settings = dict(tatoeba.split_corpus(arguments.tatoeba, group_directory / "corpus"))
    settings |= dict(assignment.partition("=")[::2] for assignment in arguments.set)
    for experiment in group.experiments:
        if arguments.only is None or experiment.name in arguments.only:
            run_experiment(group_directory, group, experiment, settings)
    table = tables.format_table(group_directory, group)
    print(f"\n{table}")
    if name == "short" and not arguments.set:
        figure.write_figure(group_directory, FIGURE_PATH)
    if tables.is_complete(group_directory, group) and not arguments.set:
        page = tables.replace_table(RESULTS_PAGE.read_text(encoding="utf-8"), name, table)
        write_atomically(RESULTS_PAGE, page.encode())


def main() -> None:
    arguments = parse_arguments()
    for name in arguments.groups:
        if arguments.list:
            print(f"{name}:", *(experiment.name for experiment in GROUPS[name].experiments))
        else:
            run_group(name, arguments)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
