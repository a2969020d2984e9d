"""The Storage SCP that is the destination of a C-MOVE. It runs only while one series is being retrieved."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.association import Association

from ctviewer.errors import InputError
from ctviewer.pacs.associations import MAX_PDU_BYTES
from ctviewer.pacs.servers import Server


@contextmanager
def serve_storage(
    server: Server,
    association: Association,
    handle_store: Callable[[evt.Event], int],
    tls_context: ssl.SSLContext | None,
) -> Iterator[None]:
    """Listen on `server.move_port` at the local address of `association`, and accept only its peer's address."""
    local_address = association.requestor.address
    peer_address = association.acceptor.address

    def reject_unexpected_peer(event: evt.Event) -> None:
        if event.address[0] != peer_address:  # type: ignore[attr-defined]
            event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]

    ae = AE(server.own_ae_title)
    ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = server.timeout_s
    ae.require_called_aet = True
    ae.maximum_pdu_size = MAX_PDU_BYTES
    for context in AllStoragePresentationContexts:
        ae.add_supported_context(str(context.abstract_syntax), ALL_TRANSFER_SYNTAXES)
    handlers: list = [(evt.EVT_CONN_OPEN, reject_unexpected_peer), (evt.EVT_C_STORE, handle_store)]
    try:
        ae.start_server((local_address, server.move_port), block=False, ssl_context=tls_context, evt_handlers=handlers)
    except OSError:
        raise InputError(
            f"Port {server.move_port} cannot be opened for C-MOVE: another program may be using it."
        ) from None
    try:
        yield
    finally:
        ae.shutdown()
