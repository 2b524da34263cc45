"""Search algorithms. Each takes scoring functions, and uses no file, flag or tokenizer."""
