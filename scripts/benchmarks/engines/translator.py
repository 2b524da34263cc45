"""collab_nmt's `Translator`, for the decoding cases."""

from collab_nmt import Translator
from scripts.benchmarks.engines.worker import read_job, serve_translations

if __name__ == "__main__":
    job = read_job()
    translator = Translator.load(job.model_directory, precision=job.precision)
    serve_translations(job, lambda lines: translator.translate(lines, **job.options))
