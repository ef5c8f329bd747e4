"""One algorithm a file: a step and token ids go in, hypotheses come out."""
