"""A gevent server whose handler waits in a `poll` that gevent has not patched, as libpq does."""

import select
import socket

from gevent.server import StreamServer
from protocol import greet


def order(connection, _address):
    greet()
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    waiting.poll(100_000)


server = StreamServer(("127.0.0.1", 0), order)
server.start()
silent_client = socket.create_connection(server.address)
server.serve_forever()
