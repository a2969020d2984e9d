"""DICOMweb: QIDO-RS, WADO-RS and STOW-RS (PS3.18), through dicomweb-client."""

import io
import logging
import ssl
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom import config, uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from requests.adapters import HTTPAdapter

from ctviewer.errors import CancelledError, InputError
from ctviewer.pacs.connection import Connection, InstanceHandler, Service
from ctviewer.pacs.key_store import get_secret
from ctviewer.pacs.servers import Server
from ctviewer.readers.dicom.parsing import UNDEFINED_LENGTH

# Their messages contain URLs, which contain patient names.
for _logger_name in ("dicomweb_client.web", "urllib3.connectionpool"):
    logging.getLogger(_logger_name).disabled = True
warnings.filterwarnings("ignore", module=r"dicomweb_client\..*")
_PAGE_SIZE = 200


def _is_complete_instance(dataset: Dataset) -> bool:
    """Return whether `dataset` has complete pixel or contour data. pydicom reads a truncated file without error."""
    last_element = dataset.get_item(max(dataset.keys())) if len(dataset) else None
    if (
        isinstance(last_element, RawDataElement)
        and last_element.length != UNDEFINED_LENGTH
        and len(last_element.value or b"") < last_element.length
    ):
        return False
    return "PixelData" in dataset or "ROIContourSequence" in dataset or "FloatPixelData" in dataset


class _TlsAdapter(HTTPAdapter):
    """An adapter that verifies certificates with `context` instead of the CA bundle of requests."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=self._context, **options)

    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        """Return the URL with wildcards unescaped, as RFC 3986 allows. Orthanc 1.10 does not match an escaped one."""
        return super().request_url(request, proxies).replace("%2A", "*")

    def cert_verify(self, *arguments: Any) -> None:
        """Do not modify the TLS context, which already verifies the certificate and the host name."""


class WebConnection(Connection):
    """A client for a DICOMweb service."""

    def __init__(self, server: Server, secret: str = "") -> None:
        """`secret` is a password or token to use instead of the one in the key store."""
        super().__init__(server)
        self.encrypted = server.host.lower().startswith("https")
        self._secret = secret

    @cached_property
    def _client(self) -> DICOMwebClient:
        server = self.server
        session = requests.Session()
        # A proxy or a redirect would send the request to a host that was not configured.
        session.trust_env = False
        session.max_redirects = 0
        for scheme in ("https://", "http://"):
            session.mount(scheme, _TlsAdapter(self._create_tls_context()))
        if server.login:
            secret = self._secret or get_secret(server)
            if server.login == "password":
                session.auth = (server.user.encode(), secret.encode())  # type: ignore[assignment]
            else:
                session.headers["Authorization"] = f"Bearer {secret}"
        client = DICOMwebClient(server.address, session, permissive_uid=True, timeout=server.timeout_s)
        client.set_http_retry_params(retry=False)
        return client

    @contextmanager
    def _use_client(self, operation: str, has_patient_data: bool = True) -> Iterator[DICOMwebClient]:
        """Yield the client if the encryption policy allows it. Errors become an InputError that names `operation`."""
        server = self.server
        if self._is_cancelled:
            raise CancelledError
        if server.require_tls and not self.encrypted:
            raise InputError(f"{server.name} needs an https:// URL, because require_tls is set for it.")
        if has_patient_data or server.login:
            self._validate_encryption()
        try:
            with config.disable_value_validation():
                yield self._client
        except InputError, CancelledError:
            raise
        except Exception as error:  # The original message would quote the URL.
            raise InputError(self._format_error(error, operation)) from None

    def _format_error(self, error: Exception, operation: str) -> str:
        server = self.server
        name = server.name
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = error.response.status_code
            if status == 401 and server.login:
                return f"{name} refused the login: check the {server.login}."
            if status == 401:
                return f"{name} needs a password or a token."
            message = f"{name} refused {operation} (HTTP {status})."
            return f"{message} Check the path in its URL." if status == 404 else message
        if isinstance(error, requests.exceptions.SSLError):
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return f"The certificate of {name} is not trusted; specify its certificate authority."
            return f"{name} rejected the TLS handshake: it may require a client certificate, or not serve HTTPS there."
        if isinstance(error, requests.TooManyRedirects):
            return f"{name} sent a redirect, which is not followed. Ask its administrator for the correct URL."
        if isinstance(error, requests.ConnectionError) and (
            "NewConnectionError" in str(error) or "NameResolution" in str(error)
        ):
            return f"{name} cannot be reached: check its URL, and that it is running."
        if isinstance(error, requests.RequestException) and not isinstance(error, ValueError):
            return f"{name} aborted {operation}, or did not respond within {server.timeout_s:g} s."
        return f"The response of {name} to {operation} is not valid DICOMweb."

    def verify_connection(self) -> None:
        with self._use_client("the connection test", has_patient_data=False) as client:
            client.search_for_studies(limit=1, search_filters={"StudyInstanceUID": uid.generate_uid(None)})

    def probe_services(self) -> list[Service]:
        self.verify_connection()
        unused_uid = uid.generate_uid(None)
        results = [
            Service("Search (QIDO-RS)", True),
            self._probe_service("Retrieval", "WADO-RS", lambda client: client.retrieve_series(unused_uid, unused_uid)),
        ]
        if self.server.may_send:
            results.append(self._probe_service("Storing results", "STOW-RS", lambda client: client.store_instances([])))
        return results

    def _probe_service(self, title: str, protocol: str, send_request: Callable[[DICOMwebClient], object]) -> Service:
        """Return the availability of `protocol`. `send_request` names no real data, so most errors are expected."""
        is_offered = True
        with self._use_client("the connection test", has_patient_data=False) as client:
            try:
                send_request(client)
            except requests.HTTPError as error:
                is_offered = error.response.status_code not in (401, 403, 405, 501)
            except ValueError, KeyError:
                pass
        advice = "" if is_offered else f"Ask its administrator to allow {protocol} for this login."
        return Service(f"{title} ({protocol})", is_offered, advice)

    def _iter_paginated(self, search: Callable[..., list[dict]], uid_keyword: str) -> Iterator[Dataset]:
        """Yield the matches on all pages of `search`, deduplicated by the attribute `uid_keyword`."""
        yielded_uids: set[object] = set()
        offset = 0
        while not self._is_cancelled:
            page = [Dataset.from_json(item, lambda *_: b"") for item in search(limit=_PAGE_SIZE, offset=offset)]
            offset += len(page)
            # A server may return fewer than `limit` matches and may ignore `offset`, so stop at a page with no new UID.
            matches_by_uid = {match.get(uid_keyword): match for match in page}
            new_matches = [match for match_uid, match in matches_by_uid.items() if match_uid not in yielded_uids]
            if not new_matches:
                return
            yielded_uids.update(matches_by_uid)
            yield from new_matches
        raise CancelledError

    def find_matches(self, level: str, keys: dict[str, str]) -> Iterator[Dataset]:
        filters = {keyword: value for keyword, value in keys.items() if value}
        with self._use_client("the search") as client:
            search: Callable[..., list[dict]] = client.search_for_studies
            if level != "STUDY":
                search = partial(client.search_for_series, filters.pop("StudyInstanceUID"))
            search = partial(search, fields=list(keys), search_filters=filters)
            yield from self._iter_paginated(search, f"{level.capitalize()}InstanceUID")

    def _request_instances(self, client: DICOMwebClient, study_uid: str, series_uid: str) -> Iterator[Dataset]:
        """Request a series in its stored transfer syntax, or in the default one if the server refuses that."""
        try:
            return client.iter_series(study_uid, series_uid, (("application/dicom", "*"),))
        except requests.HTTPError as error:
            if error.response.status_code not in (400, 406):
                raise
        return client.iter_series(study_uid, series_uid)

    def retrieve_series(
        self,
        study_uid: str,
        series_uid: str,
        modality: str,
        on_instance: InstanceHandler,
        on_progress: Callable[[], None],
    ) -> bool:
        with self._use_client("the retrieval") as client:
            # A truncated HTTP response can appear complete, so it is compared with the list of instances.
            search = partial(client.search_for_instances, study_uid, series_uid)
            missing_uids = {match.get("SOPInstanceUID") for match in self._iter_paginated(search, "SOPInstanceUID")}
            for dataset in self._request_instances(client, study_uid, series_uid):
                if self._is_cancelled:
                    raise CancelledError
                if _is_complete_instance(dataset):
                    buffer = io.BytesIO()
                    dataset.save_as(buffer)
                    on_instance(dataset, buffer.getvalue())
                    missing_uids.discard(dataset.SOPInstanceUID)
                on_progress()
        return not missing_uids

    def store_instances(self, datasets: Sequence[Dataset]) -> None:
        with self._use_client("the results") as client:
            failures = client.store_instances(datasets).get("FailedSOPSequence")
        if failures:
            raise InputError(f"{self.server.name} refused {len(failures)} of {len(datasets)} results.")
