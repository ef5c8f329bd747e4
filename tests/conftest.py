import os
from functools import lru_cache

import pytest
from checkpoints import write_llama, write_t5
from hypothesis import HealthCheck, settings

import minidecode

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


@pytest.fixture
def folder(tmp_path):
    return write_llama(tmp_path / "model")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return minidecode.load(write_llama(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    return minidecode.load(write_t5(tmp_path_factory.mktemp("t5")))


@pytest.fixture(scope="session")
def from_hub():
    @lru_cache(maxsize=2)
    def load(name=minidecode.model.DEFAULT_MODEL):
        try:
            return minidecode.load(name)
        except OSError as error:
            pytest.skip(f"needs the network once: {error}")

    return load


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return forbid_skipping((yield), item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skipping((yield), collector.nodeid)


def forbid_skipping(report, name):
    """CI installs everything, so there only a test that needs a GPU may skip."""
    if report.skipped and os.environ.get("MINIDECODE_NO_SKIPS") and "real_gpu" not in name:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
