import pytest

from infra.rehearsal import rehearsal

# It times out as Ray does, until the file that it is given has three lines.
SLOW_NODE = """
echo >> "$0"
if [ "$(wc -l < "$0")" -lt 3 ]; then echo "The current node timed out during startup."; exit 1; fi
echo "Ray runtime started."
exec sleep 60
"""


def test_a_node_that_times_out_is_started_again_and_one_that_fails_is_not():
    with rehearsal() as (cluster, folder):
        node = cluster._start_ray("sh", "-c", SLOW_NODE, folder / "slow")
        assert node.process.poll() is None
        with pytest.raises(RuntimeError, match="no such port"):
            cluster._start_ray("sh", "-c", 'echo >> "$0"; echo no such port', folder / "broken")
        assert (folder / "broken").read_text() == "\n"
        with pytest.raises(RuntimeError, match="timed out in 3 starts"):
            cluster._start_ray("echo", "timed out during startup")
