"""Storage of DICOMweb passwords and tokens, exclusively in the operating system's key store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ctviewer.errors import InputError
from ctviewer.pacs.servers import Server


def _get_credential_key(server: Server) -> tuple[str, str]:
    """Return the keyring service and user name. They include the URL, so a changed URL never receives the secret."""
    return f"ctviewer {server.address}", server.user if server.login == "password" else "(token)"


@contextmanager
def _translate_keyring_errors() -> Iterator[None]:
    try:
        yield
    except Exception:  # Each keyring backend has its own exception types.
        raise InputError(
            "The system's key store is missing or locked, and passwords and tokens are stored only there."
        ) from None


def store_secret(server: Server, secret: str) -> None:
    """Store `secret` as the password or token of `server`."""
    import keyring

    with _translate_keyring_errors():
        keyring.set_password(*_get_credential_key(server), secret)


def get_secret(server: Server) -> str:
    """Return the password or token of `server`. Raises InputError if none is stored."""
    import keyring

    with _translate_keyring_errors():
        secret = keyring.get_password(*_get_credential_key(server))
    if not secret:
        raise InputError(
            f"No {server.login} has been entered for {server.name}: edit it, or use `ctviewer pacs login`."
        )
    return secret


def delete_secret(server: Server) -> None:
    """Delete the password or token of `server`, if one is stored."""
    import keyring

    with suppress(InputError), _translate_keyring_errors():
        keyring.delete_password(*_get_credential_key(server))
