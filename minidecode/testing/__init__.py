"""Tests for samplers, filters, decoders and caches: ours, or your own. See docs/testing.md."""

from minidecode.decoders.hypothesis import Stopping
from minidecode.testing.audit.reports import AuditFailed, AuditReport
from minidecode.testing.audit.run import assert_outputs_from, audit_outputs
from minidecode.testing.contracts import assert_filter_contract, assert_step_contract
from minidecode.testing.exact import (
    decoder_distribution,
    sequence_distribution,
    torch_distribution,
    total_variation,
)
from minidecode.testing.frequencies import assert_counts_match, assert_samples_from
from minidecode.testing.joint import assert_independent, assert_without_replacement
from minidecode.testing.reports import Event, Mismatch, Report
from minidecode.testing.ties import keep_ties
from minidecode.testing.toys import ToyModel, tiny_model

__all__ = [
    "AuditFailed",
    "AuditReport",
    "Event",
    "Mismatch",
    "Report",
    "Stopping",
    "ToyModel",
    "assert_counts_match",
    "assert_filter_contract",
    "assert_independent",
    "assert_outputs_from",
    "assert_samples_from",
    "assert_step_contract",
    "assert_without_replacement",
    "audit_outputs",
    "decoder_distribution",
    "keep_ties",
    "sequence_distribution",
    "tiny_model",
    "torch_distribution",
    "total_variation",
]
