"""Valkey's client library, connected to one server or to a cluster."""

import socket
from collections.abc import Sequence
from typing import Any

import valkey
from valkey.cluster import ClusterNode, ValkeyCluster
from valkey.connection import PythonRespSerializer

from warmfs.cache.shared.address import Address
from warmfs.core.process import forking

Command = tuple[Any, ...]
Node = tuple[str, int]
Refusal = valkey.ResponseError

_CONNECT_TIMEOUT = 0.25  # the server is near, and its kernel answers however busy it is
_LONGEST_SILENCE = 1.0
_READ_SIZE = 2**19
_SEND_SIZE = 2**20  # the time-out is for each call of `sendall`, however much that moves
# The compiled packer copies each value twice. This one hands a long value to the socket as it is.
_PACKER = PythonRespSerializer(2**14, valkey.ConnectionPool().get_encoder().encode)


class Session:
    """Any thread may call `run`. After a failure, make a new one: that also finds a cluster's nodes anew."""

    def __init__(self, address: Address, known_nodes: Sequence[Node]) -> None:
        """`known_nodes` are those of an earlier session, since the one that the address names may be gone."""
        self.is_retired = False  # no connection is made any more
        settings: dict[str, Any] = {
            "connection_class": self._connection_class(address),
            "username": address.username,
            "password": address.password,
            "socket_connect_timeout": _CONNECT_TIMEOUT,
            "socket_timeout": _LONGEST_SILENCE,
        }
        pool = valkey.ConnectionPool(host=address.host, port=address.port, db=address.database, **settings)
        self._client: Any = valkey.Valkey.from_pool(pool)
        self.nodes: list[Node] = []  # of a cluster
        try:
            if known_nodes or self._is_in_a_cluster():
                self._client.close()
                self._client = _cluster(address, known_nodes, settings)
                self.nodes = [(node.host, node.port) for node in self._client.get_nodes()]
        except BaseException:
            self.close()
            raise

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """The replies, in one round trip to each node. A command's own error is in the place of its reply."""
        if len(commands) == 1:
            try:
                return [self._client.execute_command(*commands[0])]
            except Refusal as refusal:
                return [refusal]
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute(raise_on_error=False))

    def close(self) -> None:
        """No call may be under way."""
        for node in self._client.get_nodes() if isinstance(self._client, ValkeyCluster) else ():
            if node.valkey_connection:
                node.valkey_connection.connection_pool.disconnect()
        self._client.close()

    def _is_in_a_cluster(self) -> bool:
        try:
            self._client.execute_command("CLUSTER", "SLOTS")
        except Refusal:
            return False
        return True

    def _connection_class(self, address: Address) -> type[valkey.Connection]:
        """The library's own TLS checks no host name in a cluster, and loads all certificates for each connection."""
        session, tls = self, address.tls

        class Connection(valkey.Connection):
            def __init__(self, **settings: Any) -> None:
                super().__init__(socket_read_size=_READ_SIZE, command_packer=_PACKER, **settings)  # type: ignore[no-untyped-call]

            def connect(self) -> None:
                if tls and self._sock is None:  # OpenSSL takes global locks until the first reply is in
                    forking.delaying_forks(super().connect)
                else:
                    super().connect()  # type: ignore[no-untyped-call]

            def send_packed_command(self, command: Any, check_health: bool = True) -> None:
                views = [memoryview(item) for item in command]
                pieces = [view[at : at + _SEND_SIZE] for view in views for at in range(0, len(view), _SEND_SIZE)]
                super().send_packed_command(pieces, check_health)  # type: ignore[no-untyped-call]

            def _connect(self) -> socket.socket:
                if session.is_retired:  # or a cluster's pipeline would try each of its commands again
                    raise ConnectionAbortedError("the session has ended")
                plain: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
                return tls.wrap_socket(plain, server_hostname=self.host) if tls else plain

        return Connection


def _cluster(address: Address, known_nodes: Sequence[Node], settings: dict[str, Any]) -> ValkeyCluster:
    host = f"[{address.host}]" if ":" in address.host else address.host
    return ValkeyCluster(
        url=f"valkey://{host}:{address.port}",  # only with a URL does it take a connection class
        startup_nodes=[ClusterNode(*node) for node in known_nodes],
        cluster_error_retry_attempts=0,
        **settings,
    )
