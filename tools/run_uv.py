"""Run the uv of this Python's environment with pip's configuration, which uv does not read.

Usage: python run_uv.py pip install|compile ARGUMENT…
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

# pip's option, and uv's equivalent. Variables keep credentials out of the process list.
VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "constraint": "UV_CONSTRAINT",
    "retries": "UV_HTTP_RETRIES",
    "timeout": "UV_HTTP_TIMEOUT",
}
# As pip does, take the best version of all indexes, and trust the system's certificates.
DEFAULT_VARIABLES = {"UV_INDEX_STRATEGY": "unsafe-best-match", "UV_SYSTEM_CERTS": "true"}
ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
SECTIONS = ("global", "install", ":env:")  # In increasing precedence.
TRUE_VALUES = ("1", "y", "yes", "t", "true", "on")


def read_pip_options() -> dict[str, str]:
    """Return the options that `pip install` takes from its files and from `PIP_*` variables."""
    listing = subprocess.check_output(
        [sys.executable, "-m", "pip", "config", "list"],
        env=os.environ | {"PIP_QUIET": "0"},  # Otherwise a `quiet` option suppresses the listing.
        text=True,
    )
    entries = [line.partition("=") for line in listing.splitlines()]
    options = {}
    for section in SECTIONS:
        for key, _, literal in entries:
            key_section, _, name = key.partition(".")
            if key_section == section and (value := ast.literal_eval(literal)):
                options[ALIASES.get(name, name)] = value
    return options


def convert_to_variables(options: dict[str, str]) -> dict[str, str]:
    """Return uv's environment variables for pip's `options`."""
    variables = {}
    for name in options.keys() & VARIABLES.keys():
        value = options[name]
        if name in ("extra-index-url", "trusted-host", "constraint"):
            value = " ".join(value.split())
        elif name == "find-links":
            # pip ignores a missing directory, and uv fails on it.
            locations = [
                item if "://" in item else Path(item).expanduser() for item in value.split()
            ]
            value = ",".join(str(x) for x in locations if isinstance(x, str) or x.exists())
        elif name == "timeout":
            value = str(max(1, round(float(value))))
        elif name == "keyring-provider" and value != "disabled":
            value = "subprocess"  # uv has no other provider.
        if value:
            variables[VARIABLES[name]] = value
    return variables


def convert_to_flags(options: dict[str, str]) -> list[str]:
    """Return uv's flags for those of pip's `options` that have no environment variable in uv."""
    flags = [
        f"--{name}={package}"
        for name in ("no-binary", "only-binary")
        for package in options.get(name, "").replace(",", " ").split()
    ]
    if options.get("no-index", "").lower() in TRUE_VALUES:
        flags.append("--no-index")
    return flags


def main() -> None:
    options = read_pip_options()
    # The user's own UV_* variables take precedence.
    uv_variables = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    environment = DEFAULT_VARIABLES | os.environ | convert_to_variables(options) | uv_variables
    uv = str(Path(sys.executable).with_name("uv"))
    arguments = [*sys.argv[1:], "--python", sys.executable, *convert_to_flags(options)]
    os.execve(uv, [uv, *arguments], environment)


if __name__ == "__main__":
    main()
