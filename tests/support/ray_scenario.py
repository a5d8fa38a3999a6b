"""Score FOLDER/ray.db on a two-node Ray cluster, and kill one node mid-run. tests/workers/test_ray.py runs this.

It refuses to start unless loopback is the only network interface.
"""

import fcntl
import json
import logging
import os
import socket
import struct
import sys
import tempfile
import time
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def confine(home):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("run this under `unshare --net`")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.environ.update(
        HOME=home,  # for Ray's token
        RAY_TMPDIR=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this stops Ray swapping 127.0.0.1 for the LAN address
    )
    from ray._private.node import Node

    # Even with reporting off, the head's API server asks cloud metadata services where it runs, and reports that
    # reporting is off. Actors do not need it.
    assert Node.start_api_server
    Node.start_api_server = lambda *args, **kwargs: None


def gated_evaluator(head_node, doomed_is_busy, device):
    """The real evaluator. The doomed node scores one batch and hangs in its second; the other node waits for that."""
    import ray

    from forgebench.evaluator.scoring import Evaluator

    evaluator, batches = Evaluator(device), []
    run = evaluator.run
    logging.getLogger("forgebench.evaluator").warning("a logged warning")
    warnings.warn("a library's warning", stacklevel=1)

    def gated(batch):
        batches.append(batch)
        if ray.get_runtime_context().get_node_id() != head_node and len(batches) == 2:
            doomed_is_busy.touch()
            time.sleep(600)
        while ray.get_runtime_context().get_node_id() == head_node and not doomed_is_busy.exists():
            time.sleep(0.05)
        return run(batch)

    evaluator.run = gated
    return evaluator


def score(folder):
    import ray
    from ray.cluster_utils import Cluster

    from forgebench.workers import ray_actors
    from forgebench.workflows.claim import claim

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        busy, notes = folder / "busy", []

        ray_actors._WAIT_NOTE_SECONDS, others, join = 0.5, [], ray.init

        def join_a_busy_cluster(*args, **kwargs):
            join(*args, **kwargs)
            cluster.add_node(num_cpus=1)  # only now, or the scheduler might attach itself to the doomed node
            others.append(ray.util.placement_group([{"CPU": 1}] * 2))
            ray.get(others[0].ready())

        ray.init = join_a_busy_cluster

        def kill_the_node(progress):
            if others and any("waiting for Ray" in note for note in notes):
                ray.util.remove_placement_group(others.pop())
            if busy.exists() and progress.scored and cluster.worker_nodes:
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        evaluator = partial(gated_evaluator, cluster.head_node.node_id, busy)
        done = claim(
            folder / "ray.db",
            ray=cluster.address,
            make_evaluator=evaluator,
            on_progress=kill_the_node,
            say=notes.append,
        )
        return asdict(done) | {"address": cluster.address, "notes": notes, "torch_in_driver": "torch" in sys.modules}
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    # Ray's socket paths must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        confine(scratch)
        Path(sys.argv[1], "report.json").write_text(json.dumps(score(Path(sys.argv[1]))))
