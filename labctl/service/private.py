"""A simulated bench's service for one command, in a child process that ends when its parent does."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from labctl.devices.address import Endpoint
from labctl.devices.bench import Bench
from labctl.devices.config import BenchConfig
from labctl.devices.served import ServiceRecord, ServiceSlot
from labctl.errors import LabctlError
from labctl.service.link import Target
from labctl.service.server import Service
from labctl.service.sockets import Listener

# Each side sees the other's death directly, so a laptop may sleep without ending the lease.
LEASE_S = 1e9
SILENCE_S = 60
EXIT_S = 10


@contextmanager
def private_service(config: BenchConfig) -> Iterator[Target]:
    """Serves a simulated bench for the length of a `with` block. Raises `LabctlError` if it cannot."""
    name = f"The simulated bench {config.name}"
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "labctl.service.private"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        # Ctrl-C is for the parent, which then stops the child in good order.
        start_new_session=True,
    )
    assert child.stdin
    assert child.stdout
    try:
        with suppress(OSError):
            child.stdin.write(config.model_dump_json().encode() + b"\n")
            child.stdin.flush()
        answer = json.loads(child.stdout.readline() or "{}")
        if "address" not in answer:
            raise LabctlError(answer.get("error", f"{name} did not start."))
        endpoint = Endpoint(address=answer["address"])
        yield Target(endpoint, name, "Run the command again.", SILENCE_S, lambda: child.poll() is None)
    finally:
        with suppress(OSError):
            child.stdin.close()
        child.stdout.close()
        try:
            child.wait(EXIT_S)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The pipes move off the standard streams. A driver may print, and on Windows a pending read of
    # standard input blocks the loading of libraries.
    with os.fdopen(os.dup(0), "rb") as from_parent, os.fdopen(os.dup(1), "wb", buffering=0) as to_parent:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if not (settings := from_parent.readline()):
            return
        with suppress(OSError):
            try:
                bench = Bench(BenchConfig.parse(json.loads(settings), "bench"))
            except (LabctlError, OSError) as error:
                to_parent.write(json.dumps({"error": str(error)}).encode() + b"\n")
                return
            with bench, closing(Listener(Endpoint())) as listener, Service(bench, listener, LEASE_S):
                slot = ServiceSlot.of_command(bench.config)
                # Of several that run at once, the first is the one that is watched.
                with slot.turn():
                    if slot.take():
                        slot.publish(ServiceRecord.of(bench.config, listener.address, server_key=None))
                to_parent.write(json.dumps({"address": listener.address}).encode() + b"\n")
                from_parent.read()


if __name__ == "__main__":
    _main()
