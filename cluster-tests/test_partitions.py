"""Paths between nodes that are cut, while the nodes keep running."""
import pytest

from harness.cable import Cable
from harness.clients import declare_queue, get_all, publish
from harness.job import Job


# Of five nodes, the last holds no replica of the first one's queues.
@pytest.mark.parametrize("size, far", [(3, 1), (5, 4)])
def test_a_node_cut_off_from_the_leader_alone_goes_through_another(new_cluster, connect, size, far):
    cluster = new_cluster(size, link_timeout="2s")
    leader, node = cluster[0], cluster[far]
    with Cable(cluster, leader, node) as cable, Job(cluster.start(), home=leader) as job:
        job.add_clients([leader, node])
        job.wait_for_progress()
        cable.cut()
        # By the time that it gives the connection up, link-timeout has passed too.
        node.wait_for_log(f"lost the connection to {leader.name}")
        job.wait_for_progress()
        queue = declare_queue(connect(node))
        assert publish(connect(leader), queue, 3) == get_all(connect(node), queue)
        cable.mend()
        job.wait_for_progress(1000)
        job.finish()
