"""The command-line options that select the cluster and the credentials."""

import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lmir_es


def _create_option(help: str, variable: str, metavar: str = "TEXT") -> Any:
    return Option(help=f"{help} [env: LMIR_ES_{variable}]", metavar=metavar)


@dataclass
class ConnectionOptions:
    """The connection options that every command accepts."""

    url: Annotated[str | None, _create_option("Comma-separated URLs.", "URL", "URL")] = None
    user: Annotated[str | None, _create_option("For basic auth.", "USER")] = None
    password: Annotated[str | None, _create_option("Safer in the environment.", "PASSWORD")] = None
    api_key: Annotated[str | None, _create_option("Safer in the environment.", "API_KEY")] = None
    ca_cert: Annotated[
        Path | None, _create_option("A CA certificate to trust.", "CA_CERT", "FILE")
    ] = None
    fingerprint: Annotated[
        str | None, _create_option("The SHA-256 of a certificate to trust.", "FINGERPRINT")
    ] = None
    client_cert: Annotated[
        Path | None, _create_option("A client certificate.", "CLIENT_CERT", "FILE")
    ] = None
    client_key: Annotated[
        Path | None, _create_option("Its key, if separate.", "CLIENT_KEY", "FILE")
    ] = None
    insecure: Annotated[bool, Option("--insecure", help="Do not verify TLS certificates.")] = False
    allow_http: Annotated[
        bool,
        Option(
            "--allow-http",
            help="Allow credentials over plain HTTP. [env: LMIR_ES_ALLOW_HTTP]",
        ),
    ] = False
    proxy: Annotated[str | None, _create_option("An HTTP proxy.", "PROXY", "URL")] = None
    compress: Annotated[bool, Option("--compress", help="Gzip requests and responses.")] = False
    timeout: Annotated[float, Option(help="Seconds to wait for each response.")] = 30

    def get_connect_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `connect`."""
        if self.insecure:  # the user chose it explicitly
            warnings.filterwarnings("ignore", "Unverified HTTPS request")
        options = {field.name: getattr(self, field.name) for field in fields(ConnectionOptions)}
        del options["url"]
        options["verify_tls"] = not options.pop("insecure")
        return options

    def connect_to_cluster(self) -> "lmir_es.Cluster":
        """Return a connection to the selected cluster."""
        return lmir_es.connect(self.url, **self.get_connect_arguments())
