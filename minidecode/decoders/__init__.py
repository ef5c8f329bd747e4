"""One algorithm a file: a step and token ids go in, and hypotheses come out.

Read greedy, hypothesis, sampling and beam, in that order.
"""
