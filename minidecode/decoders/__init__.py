"""One algorithm a file: a step and token ids go in, and hypotheses come out.

Read greedy, hypothesis, sampling and beam, in that order. The end of each file offers its algorithm
to `generate` and to the command line (see methods.py). A first reading can skip that.
"""
