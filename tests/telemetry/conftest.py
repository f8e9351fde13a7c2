from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import (
    add_TraceServiceServicer_to_server,
)


@dataclass
class Collector:
    """Takes OTLP over both protocols. It has threads of its own, since flushing blocks."""

    endpoints: dict = field(default_factory=dict)
    exports: list = field(default_factory=list)

    def Export(self, request, _context=None):  # noqa: N802
        self.exports.append(request)
        return otlp.ExportTraceServiceResponse()

    def environment(self, protocol="http/protobuf"):
        return {
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoints[protocol],
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "no_proxy": "127.0.0.1",
        }

    @property
    def resources(self):
        return [resource for export in self.exports for resource in export.resource_spans]

    @property
    def spans(self):
        return [span for r in self.resources for scope in r.scope_spans for span in scope.spans]


@pytest.fixture
def collector():
    collector = Collector()

    class OverHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.Export(otlp.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    with ThreadPoolExecutor(3) as threads, ThreadingHTTPServer(("127.0.0.1", 0), OverHttp) as http:
        rpc = grpc.server(threads)
        add_TraceServiceServicer_to_server(collector, rpc)
        ports = {"grpc": rpc.add_insecure_port("127.0.0.1:0"), "http/protobuf": http.server_port}
        collector.endpoints = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        rpc.start()
        threads.submit(http.serve_forever, 0.01)
        yield collector
        http.shutdown()
        rpc.stop(None).wait()
