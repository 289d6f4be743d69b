"""A bad network between a client and a service, both on loopback."""

import json
import threading
from contextlib import contextmanager

import zmq

from labctl.devices.address import Endpoint
from labctl.service.link import Target


@contextmanager
def relay(address, fate):
    """`fate(header)` is "lose", "double", "delay" (until after the next message that way) or None."""
    context = zmq.Context()
    front = context.socket(zmq.ROUTER)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    stop = threading.Event()

    def forward():
        backs, delayed = {}, {}

        def pass_on(to, route, parts):
            what = fate(json.loads(parts[0]))
            earlier = delayed.pop(to, [])
            if what == "delay":
                delayed[to] = [route + parts]
            for message in [route + parts] * {"lose": 0, "delay": 0, "double": 2, None: 1}[what] + earlier:
                to.send_multipart(message)

        while not stop.is_set():
            ready = zmq.select([front, *backs.values()], [], [], 0.02)[0]
            if front in ready:
                route, *parts = front.recv_multipart()
                if route not in backs:
                    backs[route] = context.socket(zmq.DEALER)
                    backs[route].connect(address)
                pass_on(backs[route], [], parts)
            for route, back in backs.items():
                if back in ready:
                    pass_on(front, [route], back.recv_multipart())
        context.destroy(linger=0)

    thread = threading.Thread(target=forward)
    thread.start()
    try:
        yield Target(Endpoint(address=f"127.0.0.1:{port}"), "The relayed service", "", 30)
    finally:
        stop.set()
        thread.join()
