"""Tests for samplers, filters, decoders and caches: ours, or your own. See docs/testing.md."""

from minidecode.testing.frequencies import (
    Event,
    Mismatch,
    Report,
    assert_counts_match,
    assert_samples_from,
)
from minidecode.testing.toys import ToyModel

__all__ = ["Event", "Mismatch", "Report", "ToyModel", "assert_counts_match", "assert_samples_from"]
