"""The page's server: on loopback, for its own origin, and with no request that changes anything."""

import json
import mimetypes
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.web.pictures import View
from labctl.web.watcher import Watcher
from labctl.web.workspace import Workspace

LOOPBACK = "127.0.0.1"
STATIC = Path(__file__).with_name("static")
SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class OwnOriginOnly:
    """Refuses other origins, since any site open in the same browser can send requests to loopback."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SAFETY_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        own = f"http://{headers['host']}"
        if headers.get("origin", own) == own:
            await self._app(scope, receive, send_safely)
        else:
            await PlainTextResponse("Only labctl's own page may ask.", 403)(scope, receive, send_safely)


def make_app(watcher: Watcher) -> Starlette:
    """Returns the web application: the static page, and the three addresses that it polls."""
    # Windows' registry may call a script plain text, which a browser refuses to run.
    mimetypes.add_type("text/javascript", ".js")
    workspace = Workspace()

    def bench(request: Request) -> Response:
        return JSONResponse(watcher.state())

    def frame(request: Request) -> Response:
        view = View.parse(request.query_params, "the request")
        if (shown := watcher.picture(view)) is None:
            return Response(status_code=204)
        facts, pixels = shown
        return Response(json.dumps(facts).encode() + b"\n" + pixels, media_type="application/octet-stream")

    def stored(request: Request) -> Response:
        return JSONResponse(workspace.contents(request.query_params.get("version")))

    def refuse(request: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error), 400)

    return Starlette(
        routes=[
            Route("/api/bench", bench),
            Route("/api/frame", frame),
            Route("/api/workspace", stored),
            Mount("/", StaticFiles(directory=STATIC, html=True)),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"], www_redirect=False),
            Middleware(OwnOriginOnly),
        ],
        exception_handlers={LabctlError: refuse},
    )


@contextmanager
def serve_page(config: BenchConfig, port: int = 0) -> Iterator[str]:
    """Serves in the background, and yields the page's address. Port 0 takes a free one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise LabctlError(f"Port {port} is in use or not allowed. Choose another with --port.") from error
    # Connections inherit it. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, closing(Watcher(config)) as watcher:
        settings = uvicorn.Config(make_app(watcher), log_level="warning", lifespan="off", ws="none")
        server = uvicorn.Server(settings)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        thread = Thread(target=server.run, args=[[listener]], name="labctl page", daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
