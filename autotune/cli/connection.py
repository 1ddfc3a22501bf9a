"""The options of every command that talks to a tracker."""

import os
from argparse import ArgumentParser


def add_connection_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--certs",
        default=os.environ.get("AUTOTUNE_CERTS") or None,
        metavar="DIR",
        help="use mutual TLS, with the folder from `autotune certs` (default: $AUTOTUNE_CERTS)",
    )
    parser.add_argument(
        "--insecure",
        action="store_true",
        help="allow other machines without TLS: whoever reaches a port can then run any code",
    )
