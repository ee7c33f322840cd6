"""An agent behind TLS, with certificates from the `openssl` command."""

import json
import ssl
import subprocess
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class Agent(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"text": "Done."}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize(
    ("served", "network", "trusted"),
    [
        ("plain", 'ca_cert = "plain.pem"', True),
        ("alt-name", 'ca_cert = "alt-name.pem"', True),
        ("issued", 'ca_cert = "other-host.pem"', True),
        ("plain", 'ca_cert = "plain.pem"\nclient_cert = "issued.pem"\nclient_key = "issued.key"', True),
        ("plain", "", False),
        ("plain", 'ca_cert = "alt-name.pem"', False),
        ("other-host", 'ca_cert = "other-host.pem"', False),
    ],
)
def test_a_server_is_trusted_as_curl_trusts_it(
    canaryfuzz: Callable[..., dict], tmp_path: Path, served: str, network: str, trusted: bool
) -> None:
    alt_name = "-subj /CN=agent -addext subjectAltName=DNS:localhost"
    for name, options in {
        "plain": "-subj /CN=localhost",
        "alt-name": alt_name,
        "other-host": "-subj /CN=other.example",
        "issued": f"{alt_name} -addext basicConstraints=CA:FALSE -CA other-host.pem -CAkey other-host.key",
    }.items():
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        command = f"openssl req -x509 {key} -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / f"{served}.pem", tmp_path / f"{served}.key")
    if "client_cert" in network:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(tmp_path / "other-host.pem")
    (tmp_path / "canaryfuzz.toml").write_text(f"[target]\nreads_documents = true\n[network]\n{network}\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Agent) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        checked = canaryfuzz("check", "--target", f"https://localhost:{server.server_port}/", code=0 if trusted else 3)
        server.shutdown()
    assert (checked["errors"] == 0) == trusted
    assert trusted or "certificate" in json.dumps(checked)
