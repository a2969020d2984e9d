"""DICOM association setup, with TLS if the server supports it, and error messages for each cause of failure."""

import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.presentation import PresentationContext

from ctviewer.errors import CancelledError, InputError
from ctviewer.pacs.connection import Connection
from ctviewer.pacs.servers import Server

# pynetdicom would otherwise format every request and response identifier for its log.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False

MAX_PDU_BYTES = 131_072
STATUS_SUCCESS = 0x0000
STATUS_UNKNOWN_DESTINATION = 0xA801
_PENDING_STATUSES = (0xFF00, 0xFF01)
_WARNING_STATUSES = range(0xB000, 0xC000)
_TLS_PROBE_TIMEOUT_S = 4


class AssociationConnection(Connection):
    """The base class of connections that open DICOM associations with one server."""

    def __init__(self, server: Server, on_tls: Callable[[], object] = lambda: None) -> None:
        """`on_tls` is called as soon as `server` responds to a TLS handshake, even if the handshake fails."""
        super().__init__(server)
        self._on_tls = on_tls
        self._association: Association | None = None

    def _open_socket(self) -> socket.socket:
        server = self.server
        endpoint = f"{server.name} ({server.host}:{server.port})"
        try:
            return socket.create_connection((server.host, server.port), server.timeout_s)
        except ConnectionRefusedError:
            raise InputError(f"{endpoint} refused the connection: check the port, and that it is running.") from None
        except TimeoutError:
            raise InputError(f"{endpoint} did not respond within {server.timeout_s:g} s.") from None
        except OSError, UnicodeError:
            raise InputError(f"{endpoint} cannot be reached: check the host name and the network.") from None

    def _probe_tls(self) -> bool:
        """Return whether the server supports TLS, using a handshake that carries no data.

        If the server responds in TLS and the handshake fails, InputError is raised: there is no plaintext fallback.
        """
        server = self.server
        tls_context = self._create_tls_context()
        with self._open_socket() as tcp_socket:
            timeout_s = server.timeout_s if server.require_tls else min(_TLS_PROBE_TIMEOUT_S, server.timeout_s)
            tcp_socket.settimeout(timeout_s)
            try:
                tls_context.wrap_socket(tcp_socket, server_hostname=server.host).close()
            except ssl.SSLCertVerificationError as error:
                self._on_tls()
                reason = error.verify_message.rstrip(".")
                raise InputError(
                    f"The certificate of {server.name} is not trusted ({reason}); specify its certificate authority."
                ) from None
            except OSError as error:
                if "ALERT" in (getattr(error, "reason", None) or ""):
                    self._on_tls()
                    raise InputError(
                        f"{server.name} rejected the TLS handshake; it may require a client certificate."
                    ) from None
                if server.require_tls:
                    raise InputError(f"{server.name} does not support TLS, but require_tls is set for it.") from None
                return False
        self._on_tls()
        return True

    @contextmanager
    def _open_association(
        self, contexts: Sequence[PresentationContext], has_patient_data: bool = True, **options: Any
    ) -> Iterator[Association]:
        """Yield an established association. Raises InputError unless the first of `contexts` is accepted."""
        server = self.server
        if self.encrypted is None:
            self.encrypted = self._probe_tls()
        if has_patient_data:
            self._validate_encryption()
        ae = AE(server.own_ae_title)
        ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = server.timeout_s
        received_pdus: list[object] = []
        pdu_handler = (evt.EVT_PDU_RECV, lambda event: received_pdus.append(event.pdu))
        handlers = [*options.pop("evt_handlers", ()), pdu_handler]
        self._association = association = ae.associate(
            server.host,
            server.port,
            list(contexts),
            server.ae_title,
            max_pdu=MAX_PDU_BYTES,
            tls_args=(self._create_tls_context(), server.host) if self.encrypted else None,
            evt_handlers=handlers,
            **options,
        )
        association.unbind(*pdu_handler)
        try:
            if self._is_cancelled:
                raise CancelledError
            if not association.is_established:
                raise InputError(self._diagnose_association_failure(received_pdus, contexts[0]))
            if contexts[0].abstract_syntax not in get_accepted_sop_classes(association):
                raise InputError(self._format_rejected_context(contexts[0]))
            yield association
            association.release()
        finally:
            self._abort_association()

    def _format_rejected_context(self, context: PresentationContext) -> str:
        service_name = context.abstract_syntax.name if context.abstract_syntax else "this service"
        return (
            f"{self.server.name} does not offer {service_name} to {self.server.own_ae_title}. "
            "Test the connection to see what it offers."
        )

    def _diagnose_association_failure(self, received_pdus: list[object], required_context: PresentationContext) -> str:
        """Return the error message for an association that was not established, from its `received_pdus`."""
        server = self.server
        for pdu in received_pdus:
            if isinstance(pdu, A_ASSOCIATE_RJ):
                return f"{server.name} rejected the association from {server.own_ae_title}: {pdu.reason_str.lower()}."
        if received_pdus:
            return self._format_rejected_context(required_context)
        self._open_socket().close()  # Raises a more specific error if the server is unreachable.
        message = f"{server.name} closed the connection, or did not respond within {server.timeout_s:g} s."
        return f"{message} It may require a client certificate." if self.encrypted else message

    def cancel(self) -> None:
        """Abort the current operation. This may be called from any thread."""
        super().cancel()
        self._abort_association()

    def _abort_association(self) -> None:
        if (association := self._association) and association.is_established:
            with suppress(OSError):
                association.abort()
                association.dimse.msg_queue.put((None, None))  # Unblocks a call that is waiting for a response.

    def _format_registration_advice(self) -> str:
        port = f"port {self.server.move_port}" if self.server.move_port else "a free port"
        return f"Ask its administrator to register {self.server.own_ae_title} at this machine's address, with {port}."

    def _validate_status(self, response: Any, operation: str) -> int:
        """Return Status (0000,0900) of `response`. Raises InputError, naming `operation`, if it is a failure.

        pynetdicom returns an empty `response` after a timeout or an abort.
        """
        name = self.server.name
        if "Status" not in response:
            raise InputError(f"{name} aborted {operation}, or did not respond within {self.server.timeout_s:g} s.")
        status = int(response.Status)
        if status == STATUS_UNKNOWN_DESTINATION:
            raise InputError(f"{name} does not know the C-MOVE destination. {self._format_registration_advice()}")
        if status != STATUS_SUCCESS and status not in _PENDING_STATUSES and status not in _WARNING_STATUSES:
            raise InputError(f"{name} refused {operation} (status {status:04X}).")
        return status


def get_accepted_sop_classes(association: Association) -> set[str | None]:
    """Return the abstract syntaxes of the presentation contexts that the peer of `association` accepted."""
    return {context.abstract_syntax for context in association.accepted_contexts}
