"""The protocol-independent interface to a PACS."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydicom.dataset import Dataset

from ctviewer.errors import InputError
from ctviewer.pacs.servers import Server

InstanceHandler = Callable[[Dataset, bytes], None]
"""Called with a retrieved instance's data set and its encoded file. It raises InputError to reject the instance."""


@dataclass(frozen=True)
class Service:
    """The availability of one service on a server. The field names are keys of `pacs test --json`."""

    name: str
    offered: bool
    advice: str = ""
    """The action that the user or the server's administrator must take."""

    @property
    def description(self) -> str:
        return f"{self.name}: {'offered' if self.offered else 'not offered'}. {self.advice}".strip()


class Connection(ABC):
    """A client for one server, used for a single cancellable task."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.encrypted: bool | None = None
        """None until the first request has determined it."""
        self._is_cancelled = False

    @property
    def encryption_message(self) -> str:
        return "The connection is encrypted." if self.encrypted else "The server offers no encryption."

    def _create_tls_context(self, purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH) -> ssl.SSLContext:
        server = self.server
        try:
            context = ssl.create_default_context(purpose, cafile=server.authority or None)
            if server.certificate:
                context.load_cert_chain(server.certificate, password=lambda: b"")
        except OSError:
            raise InputError(f"A certificate file of {server.name} is missing or is not in PEM format.") from None
        return context

    def _validate_encryption(self) -> None:
        """Raise InputError unless the connection is encrypted or `server.allow_unencrypted` is set."""
        if not (self.encrypted or self.server.allow_unencrypted):
            raise InputError(
                f"{self.server.name} offers no encryption, so nothing was sent. To allow that, edit the server, add "
                "it with --allow-unencrypted, or ask IT to set allow_unencrypted."
            )

    def cancel(self) -> None:
        """Prevent any further request. This may be called from any thread."""
        self._is_cancelled = True

    @abstractmethod
    def verify_connection(self) -> None:
        """Raise InputError unless the server responds. No patient data is sent."""

    @abstractmethod
    def probe_services(self) -> list[Service]:
        """Return the availability of each service. No patient data is sent."""

    @abstractmethod
    def find_matches(self, level: str, keys: dict[str, str]) -> Iterator[Dataset]:
        """Yield the matches of `keys` at `level`, "STUDY" or "SERIES". A key with an empty value is a return key."""

    @abstractmethod
    def retrieve_series(
        self,
        study_uid: str,
        series_uid: str,
        modality: str,
        on_instance: InstanceHandler,
        on_progress: Callable[[], None],
    ) -> bool:
        """Call `on_instance` for each instance of a series. Returns whether the server reports that all were sent."""

    @abstractmethod
    def store_instances(self, datasets: Sequence[Dataset]) -> None:
        """Store `datasets` on the server."""
