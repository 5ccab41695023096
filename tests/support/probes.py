"""Ask a server's HTTP probes."""

from http.client import HTTPConnection


def http_status(server, path):
    connection = HTTPConnection(server.http_address, timeout=60)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()
