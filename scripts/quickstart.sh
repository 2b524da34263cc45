#!/usr/bin/env bash
# Installs, trains the synthetic demo, and translates sentences that it did not train on.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
activate_environment requirements.txt

run_directory=runs/demo-de-en-combined
python main.py --config=configs/demo.py --workdir="$run_directory"

python - "$run_directory" <<'PYTHON'
import itertools
import sys

from collab_nmt import Translator
from collab_nmt.data.sources.synthetic import generate_sentences

test_sentences = list(itertools.islice(generate_sentences("test"), 5))
translator = Translator.load(sys.argv[1])
sources = [sentence.german for sentence in test_sentences]
outputs = {
    "ar": translator.translate(sources),
    # In this grammar the source fixes the length, so other lengths could only be wrong.
    "nar": translator.translate(sources, decoder="nar", length_beam=1),
}
for index, sentence in enumerate(test_sentences):
    print(f"\nDE   {sentence.german}")
    for decoder, lines in outputs.items():
        label = "correct" if lines[index] in sentence.english else "incorrect"
        print(f"{decoder.upper():4} {lines[index]}  [{label}, by the grammar]")
PYTHON

printf '\nTry your own: echo "Der Hund sieht einen Ball." | %s main.py decode --workdir=%s\n' \
  "${VENV:-.venv}/bin/python" "$run_directory"
