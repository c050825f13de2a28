"""moto's S3 server on loopback, with a delay on each request, a count of the bytes it moves, and faults on demand.

Run as a module, with the delay, a certificate and its key, it prints its address and serves until it is ended.
`GET /_counts` gives the counts.
"""

import json
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class S3Server:
    def __init__(self, delay: float = 0, certificate: tuple[str, str] | None = None) -> None:
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.counts: Counter[str] = Counter()
        # Given a request's method and path: "throttle", "break", "alter" or None.
        self.fault: Callable[[str, str], str | None] = lambda *_: None
        self._app, self._delay, self._lock = create_backend_app("s3"), delay, threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True, ssl_context=certificate)
        self.endpoint = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()

    def _answer(self, request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/_counts":
            respond("200 OK", [])
            return [json.dumps(self.counts).encode()]
        time.sleep(self._delay)
        if (fault := self.fault(request["REQUEST_METHOD"], request["PATH_INFO"])) == "throttle":
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond("503 Slow Down", [("Content-Length", str(len(_SLOW_DOWN)))])
            return [_SLOW_DOWN]
        body = b"".join(self._app(request, respond))
        received = request.get("HTTP_X_AMZ_DECODED_CONTENT_LENGTH") or request.get("CONTENT_LENGTH") or 0
        with self._lock:
            self.counts.update(requests=1, sent=len(body), received=int(received))
        if fault == "break":
            return _broken(body)
        return [body[:-1] + bytes([body[-1] ^ 1]) if fault == "alter" and body else body]


def _broken(body: bytes) -> Iterator[bytes]:
    yield body[: len(body) // 2]
    raise ConnectionResetError


if __name__ == "__main__":
    print(S3Server(float(sys.argv[1]), (sys.argv[2], sys.argv[3])).endpoint, flush=True)
    threading.Event().wait()
