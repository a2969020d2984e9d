"""The `pacs` actions that list and edit the configured servers."""

import getpass
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from ctviewer.cli.output import Table, print_result
from ctviewer.errors import InputError
from ctviewer.pacs.key_store import store_secret
from ctviewer.pacs.servers import Server, parse_server
from ctviewer.workspace.settings.servers import ServerList


def add_actions(add_action_parser: Callable[[str, str], ArgumentParser]) -> None:
    """Add these actions with `add_action_parser(name, summary)`."""
    add_action_parser("list", "list the servers").set_defaults(run_action=_print_servers)
    parser = add_action_parser("add", "add a server")
    parser.set_defaults(run_action=_add_server)
    add_argument = parser.add_argument
    add_argument("host", metavar="HOST", help="a host, or the URL of a DICOMweb service")
    add_argument("port", nargs="?", metavar="PORT", help="not for DICOMweb")
    add_argument("ae_title", nargs="?", metavar="AE_TITLE", help="not for DICOMweb")
    add_argument("--move-port", metavar="PORT", help="retrieve by C-MOVE, and listen on this port during a retrieval")
    add_argument("--user", metavar="NAME", help="the DICOMweb user; the password comes from a prompt or standard input")
    add_argument("--token", action="store_true", help="log in with a token, from a prompt or standard input")
    add_argument("--own-ae-title", metavar="TITLE", help="the calling AE title (default: CTVIEWER)")
    add_argument("--may-send", action="store_true", help="allow sending results to the server")
    add_argument("--require-tls", action="store_true", help="never connect without TLS")
    add_argument("--allow-unencrypted", action="store_true", help="allow unencrypted patient data if there is no TLS")
    add_argument("--authority", metavar="PEM", help="CA certificates to trust instead of the system's")
    add_argument("--certificate", metavar="PEM", help="the client certificate and its private key")
    add_argument("--timeout-s", metavar="SECONDS", help="the network timeout (default: 30)")
    add_action_parser("remove", "remove a server").set_defaults(run_action=_remove_server)
    add_action_parser("login", "replace the stored password or token").set_defaults(run_action=_update_secret)


def _print_servers(arguments: Namespace, server_list: ServerList) -> None:
    servers = server_list.get_servers().values()
    rows = [
        (server.name, server.ae_title or "DICOMweb", server.address, "on" if server.may_send else "off")
        for server in servers
    ]
    table = Table(rows, ("Server", "AE title", "Address", "Sending"))
    print_result(arguments, {"servers": list(map(_serialize_server, servers))}, [table])


def _add_server(arguments: Namespace, server_list: ServerList) -> None:
    values = {
        "name": arguments.server_name,
        "host": arguments.host,
        "port": arguments.port,
        "ae_title": arguments.ae_title,
        "own_ae_title": arguments.own_ae_title,
        "may_send": arguments.may_send,
        "require_tls": arguments.require_tls,
        "allow_unencrypted": arguments.allow_unencrypted,
        "authority": arguments.authority,
        "certificate": arguments.certificate,
        "timeout_s": arguments.timeout_s,
        "move_port": arguments.move_port,
        "user": arguments.user,
    }
    if arguments.token or arguments.user:
        values["login"] = "token" if arguments.token else "password"
    server = parse_server({key: value for key, value in values.items() if value is not None})
    server_list.set_server(server, secret=_read_secret(server) if server.login else "")
    _print_servers(arguments, server_list)


def _remove_server(arguments: Namespace, server_list: ServerList) -> None:
    server_list.set_server(None, server_list.find_server(arguments.server_name).name)
    _print_servers(arguments, server_list)


def _update_secret(arguments: Namespace, server_list: ServerList) -> None:
    server = server_list.find_server(arguments.server_name)
    store_secret(server, _read_secret(server))
    _print_servers(arguments, server_list)


def _read_secret(server: Server) -> str:
    """Read the password or token of `server`. An argument would be visible to other users and in the shell history."""
    if not server.login:
        raise InputError(f"The server {server.name} is configured without a password or a token.")
    if sys.stdin.isatty():
        secret = getpass.getpass(f"{server.login.capitalize()}: ")
    else:
        secret = sys.stdin.readline().rstrip("\r\n")
    if not secret:
        raise InputError(f"The {server.login} is empty.")
    return secret


def _serialize_server(server: Server) -> dict:
    return {
        "name": server.name,
        "host": server.host,
        "port": server.port,
        "ae_title": server.ae_title,
        "own_ae_title": server.own_ae_title,
        "may_send": server.may_send,
        "require_tls": server.require_tls,
        "allow_unencrypted": server.allow_unencrypted,
        "authority": server.authority,
        "certificate": server.certificate,
        "timeout_s": server.timeout_s,
        "move_port": server.move_port,
        "login": server.login,
        "user": server.user,
    }
