"""The fixture `cluster`, which ends each test with dethrone's verdict."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import pytest

from .cluster import Cluster, DethroneError

USAGE = '@pytest.mark.dethrone("workload.toml", "--nodes", "5")'


def pytest_configure(config: pytest.Config) -> None:
    about = "the workload of the fixture `cluster`, and flags for `dethrone serve`"
    config.addinivalue_line("markers", f"dethrone(workload, *flags): {about}")


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """A cluster of the workload that the test's `dethrone` mark names."""
    mark = request.node.get_closest_marker("dethrone")
    if mark is None or not mark.args:
        pytest.fail(f"name a workload for `cluster`, as in {USAGE}", pytrace=False)
    workload, *flags = mark.args
    beside_test = request.path.parent / workload
    started = Cluster(beside_test if beside_test.exists() else workload, *flags)
    yield started
    started.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails a test whose run does not pass, unless it asked for the result itself."""
    yield
    started = getattr(item, "funcargs", {}).get("cluster")
    if isinstance(started, Cluster):
        try:
            started.require_pass()
        except DethroneError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
