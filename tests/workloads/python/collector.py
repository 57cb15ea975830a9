"""Stands in for an OpenTelemetry collector, on loopback, and decodes with OpenTelemetry's messages.

It greets with its port, on which it refuses connections until it is told to `listen`. With a
certificate and a key as arguments it speaks TLS, and wants the same certificate from the client.
"""

import base64
import gzip
import json
import os
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics

MESSAGES = {
    "/v1/logs": logs.ExportLogsServiceRequest,
    "/v1/metrics": metrics.ExportMetricsServiceRequest,
}
requests = []
# How the next requests with logs are answered: with a status, `partial` or `never`.
answers = []


def plain(value):
    """Makes an object of each list of attributes, and a plain value of each `AnyValue`."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "int_value" in value:
        return int(value["int_value"])
    for kind in ("string_value", "bool_value", "double_value"):
        if kind in value:
            return value[kind]
    result = {key: plain(item) for key, item in value.items()}
    if "trace_id" in result:
        result["trace_id"] = base64.b64decode(result["trace_id"]).hex()
    if "attributes" in result:
        result["attributes"] = {item["key"]: item["value"] for item in result["attributes"]}
    return result


def decode(path, body):
    """The metrics or log records of a request, each with the attributes of its resource."""
    message = MESSAGES[path].FromString(body)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, "the request has fields that OTLP does not"
    [groups] = plain(MessageToDict(message, preserving_proto_field_name=True)).values()
    return [
        {"resource": group["resource"]["attributes"], **item}
        for group in groups
        for scope in group.get("scope_metrics") or group["scope_logs"]
        for item in scope.get("metrics") or scope["log_records"]
    ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        answer = answers.pop(0) if answers and self.path == "/v1/logs" else "200"
        requests.append(
            {
                "path": self.path,
                "headers": {name.lower(): value for name, value in self.headers.items()},
                "items": decode(self.path, body),
                "answer": answer,
                "at_ns": time.monotonic_ns(),
            }
        )
        if answer == "never":
            threading.Event().wait()
        response = logs.ExportLogsServiceResponse()
        if answer == "partial":
            response.partial_success.rejected_log_records = 1
        self.send_response(200 if answer == "partial" else int(answer))
        if answer == "429":
            self.send_header("Retry-After", "1")
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", str(response.ByteSize()))
        self.end_headers()
        self.wfile.write(response.SerializeToString())


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.socket.bind(server.server_address)
    if len(sys.argv) > 1:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[1:])
        context.load_verify_locations(sys.argv[1])
        context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(json.dumps({"pid": os.getpid(), "port": server.socket.getsockname()[1]}), flush=True)
    for line in sys.stdin:
        command, *words = line.split()
        if command == "listen":
            answers.extend(words)
            server.server_activate()
            threading.Thread(target=server.serve_forever, daemon=True).start()
        print(json.dumps(requests[:] if command == "requests" else {}), flush=True)


main()
