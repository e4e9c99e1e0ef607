"""`crossward serve`: where the service listens, and who may reach it."""

import gc
import logging
import os
import socket
import ssl
from contextlib import suppress
from pathlib import Path

from crossward.data.codes import code_map
from crossward.data.settings import DataSettings
from crossward.errors import InputError, quoted
from crossward.extensions import optional
from crossward.model.model import Model

log = logging.getLogger(__name__)

TOKEN = "CROSSWARD_TOKEN"
SHORTEST_TOKEN = 16
MOST_CONNECTIONS = 256


def serve(
    folder: Path,
    *,
    host: str,
    port: int,
    certificate: Path | None,
    key: Path | None,
    behind_proxy: bool,
    log_file: Path | None,
    codes: Path | None,
    device: str,
) -> None:
    uvicorn, *_ = (
        optional(name, "serve") for name in ("uvicorn", "fastapi_offline", "prometheus_client")
    )
    from crossward.serve.app import create_app
    from crossward.serve.gate import is_loopback

    token = os.environ.get(TOKEN, "").strip() or None
    if token and len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"{TOKEN} must have at least {SHORTEST_TOKEN} characters. Make it a long random one."
        )
    if not token and (behind_proxy or not is_loopback(host)):
        raise InputError(
            f"Other machines could reach the service, so it needs a long random token in {TOKEN}."
        )
    if not (is_loopback(host) or certificate or behind_proxy):
        raise InputError(
            "Records would cross the network in the clear. Give --certificate and --key, or --behind-proxy "
            "if a proxy supplies TLS."
        )
    if key and not certificate:
        raise InputError("--key needs --certificate.")
    model = Model.load(folder, device)
    _mention_files(model)
    if codes:
        code_map(DataSettings(path=codes, codes=codes))
    with suppress(
        InputError
    ):  # so that the first patient does not wait for what loads on first use
        model.score(model.example_record())

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server(
        ("127.0.0.1" if host == "localhost" else host, port), family=family
    ) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            create_app(model, token=token, log_file=log_file, codes=codes),
            access_log=False,  # a query may name an encounter
            log_level="warning",
            ws="none",
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=5,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except (ssl.SSLError, FileNotFoundError):
            raise InputError(
                "--certificate and --key must be PEM files that belong together."
            ) from None
        name = f"[{host}]" if ":" in host else host
        address = f"http{'s' * bool(certificate)}://{name}:{listener.getsockname()[1]}"
        log.info(f"Serving {model.id} at {address}. Its pages are at {address}/docs.")
        gc.freeze()  # a full collection over the libraries' objects would stall a request
        logging.getLogger("crossward").setLevel(
            logging.ERROR
        )  # a reader's warning may quote a cell
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _mention_files(model: Model) -> None:
    """A signal or an image is a file, and the service opens none."""
    modalities = model.features.modalities
    if files := [own.name for own in modalities if own.kind != "text"]:
        said = f"The model reads {quoted(files)} from files, which the service never opens."
        if len(files) == len(modalities) and not model.vocabulary.codes:
            raise InputError(f"{said} Call `Model.score` from Python.")
        log.warning(f"{said} It will score each stay as one that has none.")
