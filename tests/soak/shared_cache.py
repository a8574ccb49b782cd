"""A Valkey server for the soak, and the trouble that is made for it."""

import contextlib
import signal

import valkey

from tests.servers.process import free_port
from tests.servers.valkey import valkey_server

FAULTS = ("flushed", "full", "stopped", "killed")


class SharedCache:
    def __init__(self):
        self._port, self._running = free_port(), contextlib.ExitStack()
        self.url = f"valkey://127.0.0.1:{self._port}"
        self._fault, self._count = None, 0

    def __enter__(self):
        self._server = self._running.enter_context(valkey_server(port=self._port))
        return self

    def __exit__(self, *exception):
        self._running.close()

    def spoil_a_value(self, rng):
        """Damages one, or puts it under another's key. Says whether there was one."""
        if self._fault:
            return False
        keys = [self._call("RANDOMKEY") or "none" for _ in range(2)]
        if not (value := self._call("GET", keys[0])):
            return False
        at = rng.randrange(len(value))
        flipped = value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]
        key, value = rng.choice(((keys[0], flipped), (keys[0], value[:at]), (keys[1], value)))
        return self._call("SET", key, value, "XX", "KEEPTTL")

    def begin_next_fault(self):
        self.mend()
        self._fault, self._count = FAULTS[self._count % len(FAULTS)], self._count + 1
        if self._fault == "flushed":
            self._call("FLUSHALL")
        elif self._fault == "full":
            self._call("CONFIG SET", "maxmemory", 1)
        else:
            self._server.process.send_signal(signal.SIGSTOP if self._fault == "stopped" else signal.SIGKILL)
        return self._fault

    def mend(self):
        fault, self._fault = self._fault, None
        if fault == "full":
            self._call("CONFIG SET", "maxmemory", 0)
        elif fault == "stopped":
            self._server.process.send_signal(signal.SIGCONT)
        elif fault == "killed":
            self._running.close()
            self.__enter__()

    def _call(self, *command):
        with contextlib.suppress(valkey.TimeoutError):  # the machine is as busy as it can be
            return self._server.call(*command)
