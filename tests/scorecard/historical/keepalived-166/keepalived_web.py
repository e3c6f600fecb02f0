"""A web server that answers every GET with 200, to stand behind a virtual address."""

import socketserver
from http.server import BaseHTTPRequestHandler

PORT = 8000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


if __name__ == "__main__":
    Server(("", PORT), Handler).serve_forever()
