"""Test an engine's sampling from its ordinary output. See docs/audit.md.

Read evidence.py first: it holds the test, and the proof that false alarms are rare.

    outputs.py, replies.py      what to judge
    claims.py                   the distribution that it should follow
    rivals.py, cells.py         rivals with other settings, and a summary that makes them quick
    learners.py                 rivals for faults that are on no list
    run.py, tally.py            the loop over the tokens, and the rivals' totals
    reports.py                  the verdict, in words
"""
