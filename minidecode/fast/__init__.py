"""Everything that changes the cost and never the answer. A first reading can skip all of it.

The textbook files never import this package. `load` hands it to them from outside, and
`load(name, fast=False)` leaves it out. docs/performance.md says what each file is for.
"""
