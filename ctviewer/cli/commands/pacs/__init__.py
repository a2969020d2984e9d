"""`ctviewer pacs ACTION`, which uses the same servers as the window."""

from argparse import ArgumentParser, Namespace

from ctviewer.cli.commands.pacs import requests, servers
from ctviewer.cli.options import add_json_option
from ctviewer.cli.output import print_message
from ctviewer.workspace.settings.user import open_settings


def add_arguments(parser: ArgumentParser) -> None:
    """Add a subparser for each action to `parser`. Each sets `arguments.run_action`."""
    subparsers = parser.add_subparsers(dest="action", required=True)

    def add_action_parser(name: str, summary: str) -> ArgumentParser:
        action_parser = subparsers.add_parser(name, help=summary, description=summary)
        if name != "list":
            action_parser.add_argument("server_name", metavar="SERVER", help="the server's name")
        add_json_option(action_parser)
        return action_parser

    servers.add_actions(add_action_parser)
    requests.add_actions(add_action_parser)


def run_command(arguments: Namespace) -> None:
    """Run `arguments.action`."""
    with open_settings(print_message) as settings:
        if settings.site_error_message:
            print_message(settings.site_error_message)
        arguments.run_action(arguments, settings.servers)
