"""The configuration of a PACS. This module must not import pynetdicom, because the settings import it."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from ctviewer.errors import InputError


def _is_valid_ae_title(title: str) -> bool:
    return bool(re.fullmatch(r"[ -\[\]-~]{1,16}", title) and title.strip())


@dataclass(frozen=True)
class Server:
    """The address and permissions of a PACS. The field names are keys of settings.toml and of `pacs list --json`."""

    name: str
    host: str
    """A host name or an address; for DICOMweb, the service's URL."""
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    ae_title: str = ""
    own_ae_title: str = "CTVIEWER"
    may_send: bool = False
    require_tls: bool = False
    """If False, TLS is used only if the server supports it."""
    allow_unencrypted: bool = False
    """Whether patient data may be sent in plaintext to a server without TLS."""
    authority: str = ""
    """The path of a PEM file of trusted certificates, which replaces the system's trust store."""
    certificate: str = ""
    """The path of a PEM file with the client certificate and its private key."""
    timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 30
    move_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """If not 0, retrieval uses C-MOVE, and the app listens on this port during the transfer."""
    login: Literal["", "password", "token"] = ""
    """The authentication method of a DICOMweb service. The secret is in the system's key store."""
    user: str = ""

    @property
    def is_web(self) -> bool:
        return "://" in self.host

    @property
    def address(self) -> str:
        return self.host.rstrip("/") if self.is_web else f"{self.host.casefold()}:{self.port}"

    def __post_init__(self) -> None:
        if not (self.name.strip() and self.host.strip()):
            raise ValueError("a server needs a name and a host")
        if self.is_web:
            self._validate_url()
        elif not self.port:
            raise ValueError("a server needs a port, unless its host is a DICOMweb URL")
        elif not (_is_valid_ae_title(self.ae_title) and _is_valid_ae_title(self.own_ae_title)):
            raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
        elif self.login:
            raise ValueError("a password or a token is for a DICOMweb URL")

    def _validate_url(self) -> None:
        url = urlsplit(self.host)
        if url.username or url.query:  # The URL is stored in the settings.
            raise ValueError("a URL must contain no password or token; enter those separately")
        if url.scheme not in ("https", "http") or not url.hostname or url.port == 0:
            raise ValueError("a DICOMweb URL starts with https://")
        if self.login == "password" and not self.user:
            raise ValueError("a password needs a user name")


def parse_server(values: dict[str, object]) -> Server:
    """Return a validated server from the user's input `values`. Blank optional fields take their defaults."""
    field_values = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
    field_values = {name: value for name, value in field_values.items() if value != "" or name in ("name", "host")}
    try:
        return msgspec.convert(field_values, Server, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The server cannot be used: {str(error).replace('$.', '')}.") from None
