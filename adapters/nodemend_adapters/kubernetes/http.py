"""Requests to the API server. lightkube reads the kubeconfig; its own client takes several times the CPU for a call."""

import contextlib
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import aiohttp
import httpx2
import lightkube
import msgspec
from lightkube.config import client_adapter

from nodemend import __version__
from nodemend.adapters import AdapterError
from nodemend.errors import ConfigError
from nodemend.text import printable
from nodemend_adapters.kubernetes.objects import Status

PATIENCE = aiohttp.ClientTimeout(connect=10, sock_read=10)
IDLE_SECONDS = 60  # for which a connection is kept; the server keeps it for 90


class KubeError(AdapterError):
    def __init__(self, message: str, status: int = 0, *, namespace_is_gone: bool = False) -> None:
        super().__init__(printable(message))
        self.status = status  # 0 when there was no answer
        self.namespace_is_gone = namespace_is_gone  # or is being deleted

    @property
    def is_transient(self) -> bool:
        return not 0 < self.status < 500 or self.status == 429


def refusal(status: Status) -> KubeError:
    # For a refused eviction, only the causes name the disruption budget.
    said = status.code == 429 and " ".join(cause.message for cause in status.details.causes if cause.message)
    terminating = any(cause.reason == "NamespaceTerminating" for cause in status.details.causes)
    gone = terminating or (status.code, status.details.kind) == (404, "namespaces")
    return KubeError(f"{status.code} {said or status.message}", status.code, namespace_is_gone=gone)


class Http:
    def __init__(self, kubeconfig: Path | None) -> None:
        """Without a kubeconfig, the pod's service account. Nothing is contacted yet."""
        try:
            file = lightkube.KubeConfig
            config = (file.from_file(kubeconfig) if kubeconfig else file.from_service_account()).get()
            assert config
            settings = client_adapter.ConnectionParams().httpx_params(config)
            server = urllib.parse.urlsplit(settings["base_url"])
        except Exception as error:  # lightkube lets out whatever a malformed file happens to cause
            source = f"kubernetes.kubeconfig: cannot use {kubeconfig}" if kubeconfig else "kubernetes: not in a pod"
            raise ConfigError(printable(f"{source}: {' '.join(str(error).split())}")) from None
        self._server, self._tls, self._auth = server.geturl().rstrip("/"), settings["verify"], settings["auth"]
        self._proxy = _proxy(server)
        self._session: aiohttp.ClientSession | None = None
        self._credentials: dict[str, str] | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] = {},
        body: object = None,
        content_type: str = "application/json",
        patience: aiohttp.ClientTimeout = PATIENCE,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Whatever goes wrong, also within the block, is a KubeError."""
        self._session = session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=IDLE_SECONDS),
            headers={"User-Agent": f"nodemend/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
        )
        url, data = f"{self._server}/{path}", None if body is None else msgspec.json.encode(body)
        try:
            for refused in (False, True):
                if refused or self._credentials is None:
                    self._credentials = await self._sign_in(refused)
                headers = {"Content-Type": content_type, **self._credentials}
                async with session.request(
                    method, url, params=query, data=data, headers=headers, timeout=patience, allow_redirects=False
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    if response.status != 401 or refused:
                        raise await _failure(response)
        except KubeError:
            raise
        except aiohttp.ClientResponseError as error:  # its text has the proxy's URL, with any password
            raise KubeError(f"{error.status} {error.message}") from None
        except Exception as error:  # a credential plugin, or a proxy that answers in the server's place, can cause any
            raise KubeError(str(error) or type(error).__name__) from None

    async def _sign_in(self, refused: bool) -> dict[str, str]:
        """After a refusal, lightkube reads a token file again, or runs the credential plugin again."""
        request = httpx2.Request("GET", self._server)
        if self._auth:
            async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
                await anext(flow)
                if refused:
                    with contextlib.suppress(StopAsyncIteration):
                        await flow.asend(httpx2.Response(401))
        return {"Authorization": request.headers["Authorization"]} if self._auth else {}


def _proxy(server: urllib.parse.SplitResult) -> str | None:
    """Looked up once. aiohttp would do it for each request, in a thread."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(server.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, [server.netloc, server.hostname or ""])):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _failure(response: aiohttp.ClientResponse) -> KubeError:
    with contextlib.suppress(msgspec.DecodeError):
        if (status := msgspec.json.decode(await response.read(), type=Status)).code:
            return refusal(status)
    return KubeError(f"{response.status} {response.reason}", response.status)
