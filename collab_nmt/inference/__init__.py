"""`Translator` and its parts: options, bucketing, compiled searches, traces and distillation."""
