"""Nodes with TLS, users and roles: OpenSearch with its security plugin, and Elasticsearch."""

import base64
import json
import secrets
import time
from contextlib import ExitStack, contextmanager, suppress

import trustme
import urllib3
from cryptography.hazmat.primitives import serialization

import lmir_es
from tests.support.distributions import (
    PLUGIN_VERSION,
    start_elasticsearch,
    start_opensearch_with_plugins,
)
from tests.support.gateway import wait_until

ADMIN = "admin"
PASSWORD = "Kx7-test-only-pw"
# bcrypt, with the fewest rounds
_PASSWORD_HASH = "$2a$04$abcdefghijklmnopqrstuu4a0Hue56s8FTQ5P6HavMgPUVy8IiVRe"


def build_headers(user):
    """Return the headers that authenticate `user`."""
    token = base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()
    return {"authorization": f"Basic {token}"}


class SecuredNode(ExitStack):
    """A node on which `ADMIN` creates users. It closes their connections on exit."""

    def __init__(self, url, ca_file, config_directory):
        super().__init__()
        self.url, self.ca_file, self._config_directory = url, ca_file, config_directory
        self.is_elasticsearch = (config_directory / "elasticsearch.yml").exists()
        self.language = "standard" if self.is_elasticsearch else "plain"  # by its analyzers
        self._pool = self.enter_context(urllib3.PoolManager(ca_certs=ca_file, retries=False))
        self.admin = self.connect(ADMIN)

    def generate_name(self):
        """Return an unused name for an index or a user."""
        return f"n{secrets.token_hex(4)}"

    def connect(self, user):
        """Return a `Cluster` for `user`."""
        options = {"user": user, "password": PASSWORD, "ca_cert": self.ca_file}
        return self.enter_context(lmir_es.connect(self.url, **options))

    def send(self, method, path, body=None, user=ADMIN):
        """Send `body` as JSON, or a list as NDJSON, and return the response."""
        lines = body if isinstance(body, list) else [body] if body else []
        content = "".join(json.dumps(line) + "\n" for line in lines) or None
        headers = build_headers(user) | {"content-type": "application/json"}
        return self._pool.request(
            method, f"{self.url}/{path}", body=content, headers=headers, timeout=60
        )

    def request_json(self, method, path, body=None, user=ADMIN):
        """Like `send`, but assert that the request succeeds, and return its JSON."""
        response = self.send(method, path, body, user)
        assert response.status < 300, response.data
        return response.json()

    def create_user(self, indices, privileges, **options):
        """Return the name of a new user. For the arguments, see `set_role`."""
        user = self.generate_name()
        self.set_role(user, indices, privileges, **options)
        if not self.is_elasticsearch:
            body = {"hash": _PASSWORD_HASH, "opendistro_security_roles": [user]}
            self.request_json("PUT", f"_plugins/_security/api/internalusers/{user}", body)
        return user

    def _set_file_entry(self, name, key, value):
        """Elasticsearch's security index needs analysis-common, so users and roles are in files."""
        path = self._config_directory / name
        lines = [line for line in path.read_text().splitlines() if not line.startswith(f"{key}:")]
        staged = path.with_name("staged")
        staged.write_text("\n".join([*lines, f"{key}:{value}"]) + "\n")
        staged.chmod(0o644)
        staged.replace(path)

    def _read_privileges(self, user):
        response = self.send("GET", "_security/user/_privileges", user=user)
        return response.json().get("indices") or None

    def set_role(
        self, user, indices, privileges, *, cluster=(), queries=(), hidden=(), only=(), masked=()
    ):
        """Give `user` the `privileges` on `indices`, and the `cluster` privileges.

        The user sees the documents that match any of `queries`, and either `only` some fields or
        all but the `hidden` ones. Only OpenSearch has `masked` fields.
        """
        if self.is_elasticsearch:
            entry = {"names": indices, "privileges": privileges}
            if hidden or only:
                entry["field_security"] = {"grant": only or ["*"], "except": hidden}
            entries = [entry | {"query": query} for query in queries] or [entry]
            role, previous = {"cluster": cluster, "indices": entries}, self._read_privileges(user)

            # A request during a reload can cache the old role, so it is rewritten until it applies.
            def write_and_check():
                self._set_file_entry("users", user, _PASSWORD_HASH)
                self._set_file_entry("users_roles", user, user)
                metadata = {"metadata": {"nonce": secrets.token_hex(4)}}
                self._set_file_entry("roles.yml", user, f" {json.dumps(role | metadata)}")
                time.sleep(0.3)
                return self._read_privileges(user) not in (None, previous)

            wait_until(write_and_check)
            return
        entry = {"index_patterns": indices, "allowed_actions": privileges, "masked_fields": masked}
        entry["fls"] = [*only, *(f"~{name}" for name in hidden)]
        # One role can have only one query for an index pattern, so each gets a longer pattern.
        entries = [
            entry | {"dls": json.dumps(query), "index_patterns": [p + "*" * n for p in indices]}
            for n, query in enumerate(queries)
        ]
        role = {"cluster_permissions": cluster, "index_permissions": entries or [entry]}
        self.request_json("PUT", f"_plugins/_security/api/roles/{user}", role)


def _build_opensearch_files():
    basic = {
        "http_enabled": True,
        "order": 0,
        "http_authenticator": {"type": "basic", "challenge": True},
        "authentication_backend": {"type": "intern"},
    }
    configurations = {
        "config": {"config": {"dynamic": {"authc": {"basic": basic}}}},
        "internal_users": {ADMIN: {"hash": _PASSWORD_HASH}},
        "roles_mapping": {"all_access": {"users": [ADMIN]}},
        "roles": {},
    }
    return {
        f"opensearch-security/{name}.yml": json.dumps(
            {"_meta": {"type": name.replace("_", ""), "config_version": 2}, **content}
        ).encode()
        for name, content in configurations.items()
    }


def _start_opensearch(files):
    settings = {
        "plugins.security.allow_default_init_securityindex": True,
        "plugins.security.restapi.roles_enabled": ["all_access"],
        "plugins.security.ssl.http.enabled": True,
    }
    for layer in ("http", "transport"):
        for option, name in (("cert", "node"), ("key", "key"), ("trustedcas", "ca")):
            settings[f"plugins.security.ssl.{layer}.pem{option}_filepath"] = f"{name}.pem"
    return start_opensearch_with_plugins(
        PLUGIN_VERSION,
        ["opensearch-security"],
        settings=settings,
        files=files | _build_opensearch_files(),
    )


def _start_elasticsearch(version, files):
    settings = {
        "xpack.security.enabled": True,
        "xpack.security.authc.realms.file.users.order": 0,
        "xpack.security.authc.realms.native.disabled.order": 1,
        "xpack.security.authc.realms.native.disabled.enabled": False,
        "resource.reload.interval.high": "100ms",
        "xpack.security.http.ssl.enabled": True,
        "xpack.security.http.ssl.certificate": "node.pem",
        "xpack.security.http.ssl.key": "key.pem",
        # The basic license has no document-level or field-level security.
        "xpack.license.self_generated.type": "trial",
    }
    users = {"users": f"{ADMIN}:{_PASSWORD_HASH}\n", "users_roles": f"superuser:{ADMIN}\n"}
    files = files | {"roles.yml": b""} | {name: content.encode() for name, content in users.items()}
    return start_elasticsearch(version, settings=settings, files=files)


@contextmanager
def start_secured_node(elasticsearch_version=None):
    """Yield a `SecuredNode` of that Elasticsearch version, or by default of OpenSearch."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    files = {
        "ca.pem": authority.cert_pem.bytes(),
        "node.pem": certificate.cert_chain_pems[0].bytes(),
        "key.pem": key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
    }
    server = (
        _start_elasticsearch(elasticsearch_version, files)
        if elasticsearch_version
        else _start_opensearch(files)
    )
    with authority.cert_pem.tempfile() as ca_file, server as started:
        url = f"https://127.0.0.1:{started.port}"
        with SecuredNode(url, ca_file, started.home / "config") as node:

            def is_ready():
                path = "_license" if node.is_elasticsearch else "_plugins/_security/api/roles"
                with suppress(urllib3.exceptions.HTTPError):
                    return node.send("GET", path).status == 200

            wait_until(is_ready, timeout=120)
            yield node
