"""The relay, with real accounts and namespaces. An echo server replaces OpenSearch."""

import random
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from lmir_es.local import _relay
from lmir_es.local._directories import get_server_account
from lmir_es.local._isolation import create_listener, wrap_with_relay
from tests.support.accounts import (
    NOBODY_UID,
    OTHER_UID,
    PYTHON,
    fetch_as_user,
    get_user_options,
    needs_isolation,
    needs_root,
    run_as_user,
)
from tests.support.nodes import create_temporary_directory

pytestmark = [needs_root, needs_isolation]

ECHO_SERVER_SOURCE = """
import socket, sys, threading
def echo(client):
    with client:
        while data := client.recv(65536):
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nreached" if data[:4] == b"GET " else data)
            if data[:4] == b"GET ":
                return
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("ready", flush=True)
while True:
    client, _ = listener.accept()
    print("connection", flush=True)
    threading.Thread(target=echo, args=[client]).start()
"""


@contextmanager
def start_echo_server(owner_uid, command_prefix=()):
    with create_temporary_directory() as directory, create_listener(None) as listener:
        address = listener.getsockname()
        account = None if owner_uid else get_server_account()
        command = wrap_with_relay(
            [PYTHON, "-c", ECHO_SERVER_SOURCE, str(address[1])], listener, account, {}
        )
        script_index = command.index(_relay.__file__)
        command[0], command[script_index] = PYTHON, shutil.copy(_relay.__file__, directory)
        options = {"pass_fds": [listener.fileno()], "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [*command_prefix, *command], **options, **get_user_options(owner_uid)
        ) as server:
            try:
                listener.close()
                assert server.stdout.readline() == "ready\n"
                yield address, server
            finally:
                server.kill()


WITHOUT_SYS_ADMIN = ("setpriv", "--bounding-set=-sys_admin")  # as in a container


@pytest.mark.parametrize(
    ("owner_uid", "command_prefix"),
    [(0, ()), (0, WITHOUT_SYS_ADMIN), (OTHER_UID, ()), (NOBODY_UID, ())],
)
def test_only_the_owner_can_connect(owner_uid, command_prefix):
    with start_echo_server(owner_uid, command_prefix) as (address, _):
        for uid in (0, OTHER_UID, NOBODY_UID):
            response = fetch_as_user(uid, f"http://127.0.0.1:{address[1]}/")
            assert ("reached" if uid == owner_uid else "belongs to another account") in response


def test_a_closed_connection_of_another_user_is_not_attributed_to_root():
    client_source = "import socket; socket.create_connection({!r}).sendall(b'DELETE /')"
    with start_echo_server(0) as (address, server):
        (relay,) = psutil.Process(server.pid).children()
        relay.suspend()  # so that the client's socket is closed before the relay checks it
        assert (
            run_as_user(NOBODY_UID, [PYTHON, "-c", client_source.format(address)]).returncode == 0
        )
        relay.resume()
        assert "reached" in fetch_as_user(0, f"http://127.0.0.1:{address[1]}/")
        server.kill()
        assert server.stdout.read() == "connection\n"  # EOF shows that the relay exited too


def test_concurrent_ipv4_and_ipv6_connections_relay_all_bytes():
    def echo_random_bytes(seed):
        sent = b"." + random.Random(seed).randbytes(seed * 200_000).replace(b"GET ", b"")
        # Java reaches 127.0.0.1 through an IPv6 socket.
        host = "::ffff:127.0.0.1" if seed % 2 else "127.0.0.1"
        with (
            socket.create_connection((host, address[1]), 30) as client,
            ThreadPoolExecutor() as reader,
        ):
            received = reader.submit(client.makefile("rb").read)
            client.sendall(sent)
            client.shutdown(socket.SHUT_WR)
            return received.result() == sent

    with start_echo_server(0) as (address, _), ThreadPoolExecutor(16) as pool:
        assert all(pool.map(echo_random_bytes, range(16)))
