"""Times AMQP 1.0 through a quorum queue, on three nodes of Tercet and of another broker.

One client publishes durable messages through the node that declared the queue, and waits for each
to be accepted. Meanwhile another consumes through the second node, checking every byte and
accepting four times a window. The queue must then be empty.
"""
import argparse
import subprocess
import time
import uuid

from pika import spec

from bench_streams import PATIENCE_S, Rates, compare, connect
from harness.cluster import TERCETD

PUMP = TERCETD.with_name("amqp10-pump")


def measure(ports: list[int], options: argparse.Namespace) -> Rates:
    rates = {}
    for size in options.sizes:
        queue = f"bench-{uuid.uuid4().hex[:8]}"
        count = min(options.count, options.megabytes * 10**6 // size)
        job = [str(each) for each in (f"/queues/{queue}", count, size, options.window)]
        with connect(ports[0]) as owner:
            owner.call(1, spec.Queue.Declare(
                queue=queue, durable=True, arguments={"x-queue-type": "quorum"}))
            start = time.monotonic()
            with subprocess.Popen([PUMP, "consume", str(ports[1]), *job]) as consumer:
                try:
                    subprocess.run(
                        [PUMP, "publish", str(ports[0]), *job], check=True, timeout=PATIENCE_S)
                    assert consumer.wait(PATIENCE_S) == 0, "the consumer failed"
                finally:
                    consumer.kill()
            rates["through", size] = count / (time.monotonic() - start)
            left = owner.call(1, spec.Queue.Delete(queue=queue)).message_count
            assert left == 0, f"{left} messages are left over"
    return rates


if __name__ == "__main__":
    compare(measure, __doc__, count=500_000)
