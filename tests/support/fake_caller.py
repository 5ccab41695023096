"""A gRPC caller that controls each frame, and so can send what no library would."""

import socket
import struct
from dataclasses import dataclass, field

import ngh2

from ringserve.client.methods import IDENTIFY

UNARY, STREAM = "/ringserve.v1.Inference/Identify", "/ringserve.v1.Inference/IdentifyStream"
_NO_OWN_LIMIT = ngh2.Configuration(max_send_header_block_length=1 << 20)


def framed(message, compressed=0):
    return struct.pack(">BI", compressed, len(message)) + message


def encoded(arrays, model="fake"):
    return IDENTIFY.encode(model, None, arrays)


@dataclass
class Outcome:
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    closed: bool = False

    @property
    def status(self):
        return int(self.headers[b"grpc-status"]) if b"grpc-status" in self.headers else None

    @property
    def replies(self):
        found, rest = [], bytes(self.body)
        while rest:
            end = 5 + int.from_bytes(rest[1:5])
            found.append(IDENTIFY.decode(rest[5:end]))
            rest = rest[end:]
        return found


class Caller:
    """One connection to a server, or on a socket that is connected already.

    With ``reads=False`` it gives the server no window for its replies.
    """

    def __init__(self, server, reads=True):
        self.socket = server
        if not isinstance(server, socket.socket):
            self.socket = socket.create_connection(("127.0.0.1", server.port))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(120)
        self.h2 = ngh2.Connection(ngh2.Role.CLIENT, _NO_OWN_LIMIT)
        self.h2.initiate_connection({} if reads else {ngh2.Setting.INITIAL_WINDOW_SIZE: 0})
        self.outcomes, self.goaways, self._pongs = {}, [], 0
        self.settle()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def fields(self, path, **headers):
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        return [(name.encode(), value.encode()) for name, value in fields.items()]

    def open(self, path=UNARY, **headers):
        stream = self.h2.send_request(self.fields(path, **headers))
        self.outcomes[stream] = Outcome()
        return stream

    def send(self, stream, data, end=True):
        """As frames of their own."""
        self.h2.send_data(stream, data, end_stream=end)
        self.socket.sendall(self.h2.data_to_send())

    def call(self, data, path=UNARY, **headers):
        self.send(stream := self.open(path, **headers), data)
        return self.outcome(stream)

    def outcome(self, stream):
        outcome = self.outcomes[stream]
        self.until(lambda: outcome.closed or outcome.status is not None)
        return outcome

    def settle(self):
        """Wait until the server has read all that was sent so far."""
        self.socket.sendall(self.h2.data_to_send())
        before = self._pongs
        self.h2.ping()
        self.until(lambda: self._pongs > before)

    def until(self, condition):
        while not condition():
            self.socket.sendall(self.h2.data_to_send())
            received = self.socket.recv(1 << 20)
            assert received, "the server closed the connection"
            self.h2.receive_data(received)
            for event in self.h2.events():
                self._note(event)

    def _note(self, event):
        match event:
            case ngh2.ResponseReceived(stream, headers) | ngh2.TrailersReceived(stream, headers):
                self.outcomes[stream].headers.update(headers)
            case ngh2.DataReceived(stream, data):
                self.outcomes[stream].body += data
            case ngh2.StreamClosed(stream):
                self.outcomes[stream].closed = True
            case ngh2.GoAwayReceived(last_stream):
                self.goaways.append(last_stream)
            case ngh2.PingAcknowledged():
                self._pongs += 1
