"""Run a server in a network namespace, behind a relay that accepts one account. Linux only.

    python _relay.py ACCOUNT                       exits with the reason if isolation is unavailable
    python _relay.py ACCOUNT SETTINGS COMMAND...   executes COMMAND, with the relay as its child

The relay's listening socket belongs to the machine's network, and the connections that it makes
belong to the namespace, so it is the only way in. It imports only the standard library.
"""

import json
import os
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

HOST = "127.0.0.1"
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP, _PR_SET_DUMPABLE = 0x8914, 1, 4
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY_ADDRESS = ("0.0.0.0", 0)
_CHUNK_BYTES = 1 << 18
_REJECTION_MESSAGE = (
    "This local server belongs to another account. Start your own: lmir-es local start"
)

SocketAddress = tuple[str, int]


def open_socket_table() -> socket.socket:
    """Open a netlink socket for querying the sockets of the current network namespace."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)


def get_socket_owner(
    table: socket.socket, local: SocketAddress, remote: SocketAddress = _ANY_ADDRESS
) -> int | None:
    """Return the uid that owns a TCP socket, by sock_diag(7). Without `remote`, a listener's."""
    ports = struct.pack("!HH", local[1], remote[1])
    hosts = struct.pack("16s16s", socket.inet_aton(local[0]), socket.inet_aton(remote[0]))
    any_state = no_cookie = -1
    request = struct.pack("BBxxi", socket.AF_INET, socket.IPPROTO_TCP, any_state)
    request += ports + hosts + struct.pack("Iii", 0, no_cookie, no_cookie)
    header = struct.pack("IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    table.send(header + request)
    reply = table.recv(4096)
    # Where there is no such connection, the kernel returns a listener on its port.
    if struct.unpack_from("4xH", reply)[0] != _SOCK_DIAG_BY_FAMILY or reply[20:24] != ports:
        return None
    uid, inode = struct.unpack_from("II", reply, 80)
    return int(uid) if inode else None  # a closed socket has no inode, and is listed as root's


def _enter_network_namespace(account: list[int] | None) -> None:
    """Move into a new network namespace, and switch to `account` if one is given."""
    import ctypes
    import fcntl

    libc = ctypes.CDLL(None, use_errno=True)
    privileged = libc.unshare(_CLONE_NEWNET) == 0
    if not privileged:
        # Without privileges, a network can be created only inside a user namespace.
        _switch_account(account)
        libc.prctl(_PR_SET_DUMPABLE, 1)  # or its /proc files would stay root's
        uid, gid = os.geteuid(), os.getegid()
        if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(f"cannot create a network namespace ({os.strerror(ctypes.get_errno())})")
        identity = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in identity.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
                file.write(text)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    if privileged:
        _switch_account(account)


def _switch_account(account: list[int] | None) -> None:
    if account:
        uid, gid = account
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    try:
        while size := source.recv_into(buffer):
            target.sendall(buffer[:size])
        target.shutdown(socket.SHUT_WR)
    except OSError:
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)  # wakes the copy in the other direction


def _relay_connection(client: socket.socket) -> None:
    with client, suppress(OSError), socket.socket() as server:
        server.connect(client.getsockname())  # the same address, in the namespace
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        response_thread = threading.Thread(target=_copy_stream, args=(server, client), daemon=True)
        response_thread.start()
        _copy_stream(client, server)
        response_thread.join()


def _reject_connection(client: socket.socket) -> None:
    body = json.dumps(
        {"error": {"type": "security_exception", "reason": _REJECTION_MESSAGE}, "status": 403}
    )
    head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    with client, suppress(OSError):
        client.settimeout(1)
        client.recv(_CHUNK_BYTES)  # closing with the request unread would discard the response
        client.sendall(f"HTTP/1.1 403 Forbidden\r\n{head}\r\n\r\n{body}".encode())


def _accept_connections(listener: socket.socket, table: socket.socket, owner: int) -> None:
    while True:
        try:
            client, address = listener.accept()
            is_owner = get_socket_owner(table, address, client.getsockname()) == owner
            threading.Thread(
                target=_relay_connection if is_owner else _reject_connection,
                args=[client],
                daemon=True,
            ).start()
        except (OSError, RuntimeError):  # out of files or threads, until some connections end
            time.sleep(0.1)


def _run_server(account: list[int] | None, settings: str, *command: str) -> None:
    import resource

    descriptor, environment = json.loads(settings)
    listener, table, owner = socket.socket(fileno=descriptor), open_socket_table(), os.geteuid()
    listener.set_inheritable(False)
    _enter_network_namespace(account)
    read_end, write_end = os.pipe()
    if os.fork():
        os.set_inheritable(write_end, True)
        os.execve(command[0], command, environment)
    os.close(write_end)
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    threading.Thread(target=_accept_connections, args=(listener, table, owner), daemon=True).start()
    os.read(read_end, 1)  # returns when the server ends
    os._exit(0)


def _probe_isolation(account: list[int] | None) -> None:
    with socket.create_server((HOST, 0)) as listener, open_socket_table() as table:
        if get_socket_owner(table, listener.getsockname()) != os.geteuid():
            raise OSError("the kernel does not report the owner of a socket")
    _enter_network_namespace(account)


if __name__ == "__main__":
    try:
        (_run_server if sys.argv[2:] else _probe_isolation)(json.loads(sys.argv[1]), *sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
