"""CTranslate2, with weights converted from collab_nmt's export."""

import ctranslate2
import sentencepiece

from scripts.benchmarks.engines.worker import read_job, serve_translations

if __name__ == "__main__":
    job = read_job()
    tokenizer = sentencepiece.SentencePieceProcessor(job.tokenizer_path)
    translator = ctranslate2.Translator(
        job.model_directory,
        compute_type=job.precision,
        inter_threads=job.worker_count,
        intra_threads=job.thread_count,
    )

    def translate(lines: list[str]) -> list[str]:
        lines_per_worker = -(-len(lines) // job.worker_count)
        results = translator.translate_batch(
            tokenizer.encode(lines, out_type=str),
            beam_size=job.beam_size,
            max_input_length=job.max_length,
            max_decoding_length=job.max_length - 1,
            max_batch_size=min(job.batch_size, lines_per_worker),  # No worker is idle.
        )
        return [tokenizer.decode(result.hypotheses[0]) for result in results]

    serve_translations(job, translate)
