"""The PACS servers that a user can connect to: the site's, which are read-only, and the user's."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ctviewer.errors import InputError
from ctviewer.pacs.key_store import delete_secret, store_secret
from ctviewer.pacs.servers import Server
from ctviewer.records.database import DatabaseError
from ctviewer.records.settings import SettingsStore
from ctviewer.workspace.settings.preferences import Preferences, convert_to_stored_keys
from ctviewer.workspace.settings.site import SiteConfig

if TYPE_CHECKING:
    from ctviewer.pacs.connection import Connection


class ServerList:
    """Reads the stored servers on every call, so it reflects changes made by another window or a command."""

    def __init__(self, site: SiteConfig, store: SettingsStore) -> None:
        self._site_servers = site.servers
        self._store = store
        self._tls_addresses: set[str] = set()

    def get_servers(self) -> dict[str, Server]:
        """Return every server by name. `require_tls` is set for one with which a TLS handshake has ever succeeded."""
        preferences = self._store.read(Preferences)
        tls_addresses = self._tls_addresses.union(preferences.tls_addresses)
        return {
            server.name: replace(server, require_tls=server.require_tls or server.address in tls_addresses)
            for server in (*preferences.servers, *self._site_servers)
        }

    def is_site_server(self, name: str) -> bool:
        """Return whether the server `name` is defined in the site configuration."""
        return any(server.name == name for server in self._site_servers)

    def find_server(self, name: str) -> Server:
        """Return the server `name`. Raises InputError if it does not exist."""
        if server := self.get_servers().get(name):
            return server
        raise InputError(f"There is no server called {name}; `ctviewer pacs list` lists them.")

    def set_server(self, server: Server | None, old_name: str = "", secret: str = "") -> None:
        """Add `server` in place of the server `old_name`, or remove that one if `server` is None.

        `secret` is written to the system's key store.
        """
        if self.is_site_server(old_name) or (server and self.is_site_server(server.name)):
            raise InputError("That server is set for the whole machine, and only an administrator can change it.")
        with self._store.transaction():
            if server and server.name != old_name and server.name in self.get_servers():
                raise InputError(f"There is already a server called {server.name}.")
            if server and secret:
                store_secret(server, secret)
            preferences = self._store.read(Preferences)
            user_servers = [stored for stored in preferences.servers if stored.name != old_name]
            # Editing or removing a server is the only way to clear its TLS requirement.
            cleared_addresses = {stored.address for stored in preferences.servers if stored.name == old_name}
            cleared_addresses -= {remaining.address for remaining in (*user_servers, *self._site_servers)}
            self._tls_addresses -= cleared_addresses
            tls_addresses = [address for address in preferences.tls_addresses if address not in cleared_addresses]
            if server:
                user_servers.append(server)
            self._store.write(convert_to_stored_keys({"servers": user_servers, "tls_addresses": tls_addresses}))
        self._delete_unused_secrets(preferences.servers)

    def _delete_unused_secrets(self, previous_servers: tuple[Server, ...]) -> None:
        used_logins = {(server.address, server.login, server.user) for server in self.get_servers().values()}
        for server in previous_servers:
            if server.login and (server.address, server.login, server.user) not in used_logins:
                delete_secret(server)

    def connect(self, server: Server, secret: str = "") -> Connection:
        """Return a connection to `server` that records a TLS handshake immediately, even if the operation then fails.

        `secret` is a password or a token that has not been stored.
        """
        if server.is_web:  # Both libraries are slow to import.
            from ctviewer.pacs.web import WebConnection

            return WebConnection(server, secret)
        from ctviewer.pacs.dimse import DimseConnection

        return DimseConnection(server, partial(self._record_tls_address, server.address))

    def _record_tls_address(self, address: str) -> None:
        self._tls_addresses.add(address)
        with suppress(DatabaseError), self._store.transaction():
            tls_addresses = sorted({address, *self._store.read(Preferences).tls_addresses})
            self._store.write(convert_to_stored_keys({"tls_addresses": tls_addresses}))
