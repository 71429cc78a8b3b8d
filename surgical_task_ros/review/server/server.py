"""The review page's HTTP and WebSocket server, which runs on its own thread.

It serves patient video, so every request must pass `_authorize_request`.
"""

import asyncio
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.review.page_data import DATA_SCRIPT, Json
from surgical_task_ros.review.page_writer import ASSET_DIRECTORY, INDEX_FILE, PAGE_SOURCE_DIRECTORY
from surgical_task_ros.review.server.session import ReviewSession

_LOOPBACK = "127.0.0.1"
_ALLOWED_HOSTS = (_LOOPBACK, "localhost")  # With any port, since a tunnel may change it.
_MAX_MESSAGE_BYTES = 256 << 20
_POLL_PERIOD_S = 0.5
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _create_application(session: ReviewSession, token: str) -> web.Application:
    """Return the app. Every URL starts with `token`: a cookie would also be sent to other ports."""
    asset_paths = {path.name: path for path in PAGE_SOURCE_DIRECTORY.iterdir()}

    async def serve_index(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(asset_paths[INDEX_FILE])

    async def serve_asset(request: web.Request) -> web.StreamResponse:
        if (name := request.match_info["name"]) == DATA_SCRIPT:
            return _make_script_response(await asyncio.to_thread(session.format_data_script))
        return web.FileResponse(asset_paths[name])

    async def serve_curves(request: web.Request) -> web.StreamResponse:
        index = int(request.match_info["index"])
        return _make_script_response(await asyncio.to_thread(session.format_curves_script, index))

    async def serve_preview(request: web.Request) -> web.StreamResponse:
        path = session.previews.paths[int(request.match_info["index"])]
        return web.FileResponse(path, headers={"Content-Type": "video/mp4"})

    app = web.Application(middlewares=[web.middleware(partial(_authorize_request, token))])
    app.router.add_get(f"/{token}/", serve_index)
    app.router.add_get(f"/{token}/{ASSET_DIRECTORY}/{{name}}", serve_asset)
    app.router.add_get(rf"/{token}/curves/{{index:[0-9]{{1,9}}}}.js", serve_curves)
    app.router.add_get(rf"/{token}/previews/{{index:[0-9]{{1,9}}}}.mp4", serve_preview)
    app.router.add_get(f"/{token}/websocket", partial(_handle_websocket, session))
    app.cleanup_ctx.append(partial(_watch_directory, session))
    return app


async def _authorize_request(
    token: str, request: web.Request, handler: Handler
) -> web.StreamResponse:
    """Check the token, the Host (against DNS rebinding) and the Origin (against other pages)."""
    host, request_token = request.headers.get("Host", ""), request.raw_path[1:].partition("/")[0]
    if (
        host.partition(":")[0] not in _ALLOWED_HOSTS
        or request.headers.get("Origin", f"http://{host}") != f"http://{host}"
        or not secrets.compare_digest(request_token.encode(errors="replace"), token.encode())
    ):
        raise web.HTTPForbidden(text="Open the full URL that `surgical-task review` printed.")
    if request.raw_path == f"/{token}":
        raise web.HTTPFound(f"/{token}/")
    try:
        response = await handler(request)
    except (LookupError, InputError):
        raise web.HTTPNotFound from None
    if not response.prepared:
        response.headers.update(_RESPONSE_HEADERS)
    return response


def _make_script_response(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/javascript")


async def _handle_websocket(session: ReviewSession, request: web.Request) -> web.StreamResponse:
    """Exchange messages with one client, in order in each direction."""
    websocket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
    await websocket.prepare(request)
    loop, outgoing = asyncio.get_running_loop(), asyncio.Queue[Json]()

    def enqueue_message(message: Json) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(outgoing.put_nowait, message)

    async def send_messages() -> None:
        with suppress(ConnectionError):
            while True:
                await websocket.send_json(await outgoing.get())

    send_task = asyncio.create_task(send_messages())
    try:
        await asyncio.to_thread(session.add_client, enqueue_message)
        async for message in websocket:
            if message.type == WSMsgType.TEXT:
                await asyncio.to_thread(session.handle_message, message.json(), enqueue_message)
    finally:
        session.remove_client(enqueue_message)
        send_task.cancel()
    return websocket


async def _watch_directory(session: ReviewSession, app: web.Application) -> AsyncIterator[None]:
    async def poll() -> None:
        while True:
            await asyncio.sleep(_POLL_PERIOD_S)
            await asyncio.to_thread(session.reload_changed_files)

    poll_task = asyncio.create_task(poll())
    yield
    poll_task.cancel()


class ReviewServer:
    """Serves the review page until `close()` is called or its `with` block ends.

    Attributes:
        address: The URL to open. It contains the access token, so protect it like the videos.
    """

    def __init__(self, port: int, create_session: Callable[[], ReviewSession]) -> None:
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"port {port}: is in use or not permitted; choose another") from error
        try:
            self._session, token = create_session(), secrets.token_urlsafe(24)
        except BaseException:
            listener.close()
            raise
        self.address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        self._runner = web.AppRunner(
            _create_application(self._session, token), access_log=None, shutdown_timeout=0.2
        )
        self._close_event = threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(listener),), daemon=True
        )
        self._thread.start()

    def __enter__(self) -> "ReviewServer":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the server is closed from another thread, or the caller is interrupted."""
        self._close_event.wait()

    def close(self) -> None:
        self._close_event.set()
        self._thread.join()

    async def _serve(self, listener: socket.socket) -> None:
        await self._runner.setup()
        try:
            await web.SockSite(self._runner, listener).start()
            while not self._close_event.is_set():
                await asyncio.sleep(0.1)
        finally:
            await self._runner.cleanup()
            self._session.close()
