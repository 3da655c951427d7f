"""A file travels as one large message."""
import random
from concurrent.futures import ThreadPoolExecutor

from pika import spec

from harness.clients import declare_queue, get, send
from harness.wire import Wire, publish_frames

LARGE = 100 << 20


def test_small_messages_flow_while_100_mib_cross_the_cluster(new_cluster, connect):
    cluster = new_cluster().start()
    home = connect(cluster[0])
    files, chatter = declare_queue(home), declare_queue(home)
    sender, receiver = connect(cluster[1]), connect(cluster[2])
    body = random.randbytes(LARGE)

    def chat():
        send(sender, chatter, b"small")
        assert get(receiver, chatter, auto_ack=True).body == b"small"

    with Wire(cluster[1]) as upload, Wire(cluster[2]) as download, ThreadPoolExecutor() as threads:
        upload.open().call(1, spec.Confirm.Select())
        download.open().call(1, spec.Basic.Consume(queue=files))
        frames = memoryview(publish_frames(1, files, body))
        upload.send(frames[:LARGE // 2])
        chat()
        upload.send(frames[LARGE // 2:])
        confirm = threads.submit(upload.expect, spec.Basic.Ack)
        while not confirm.done():
            chat()
        confirm.result()
        download.expect(spec.Basic.Deliver)
        chat()  # Nearly all of it still waits in the node for this reader.
        assert download.read_body() == body
