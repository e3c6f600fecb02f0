"""The package against the real program, which the variable DETHRONE names."""

import json
import urllib.request

import pytest
from dethrone import Cluster, DethroneError

RAFT = ("raft", "--nodes", "3")


@pytest.mark.dethrone(*RAFT)
def test_a_client_reaches_the_new_leader(cluster):
    (old,) = cluster.pause("leader")
    new = cluster.wait("write-by-new-leader", within="60s")
    host, port = cluster.address(new, 8000)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{host}:{port}/status") as reply:
        assert json.load(reply)["term"] > 1
    assert new != old
    assert cluster.finish().report.is_file()


@pytest.mark.dethrone(*RAFT)
def test_a_refused_step_raises_and_leaves_the_cluster_up(cluster):
    with pytest.raises(DethroneError, match="did you mean `leader`"):
        cluster.crash("leeder")
    assert cluster.leader() in [node.name for node in cluster.nodes]
    assert cluster.finish().verdict == "inconclusive"


def test_a_run_that_does_not_pass_fails_its_test(pytester):
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.dethrone(*{RAFT})
        def test_with_no_fault(cluster):
            cluster.leader()
    """)
    outcome = pytester.runpytest("-p", "dethrone.pytest_plugin")
    outcome.assert_outcomes(failed=1)
    outcome.stdout.fnmatch_lines(["*no fault landed*", "*report.html"])


def test_a_with_block_raises_unless_the_run_passes():
    with pytest.raises(DethroneError, match="no fault landed"), Cluster(*RAFT):
        pass


def test_a_bad_workload_raises_with_its_message():
    with pytest.raises(DethroneError, match="did you mean `raft`"):
        Cluster("raftt")


def test_a_missing_program_raises_with_advice(monkeypatch):
    monkeypatch.setenv("DETHRONE", "/nonexistent")
    with pytest.raises(DethroneError, match="put it on PATH"):
        Cluster("raft")
