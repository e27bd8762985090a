"""Have the Linux kernel deny writes outside given directories, for this process and its children.

See https://docs.kernel.org/userspace-api/landlock.html. It needs Linux 5.13 and no privileges.
"""

import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system call numbers
_QUERY_VERSION = 1
_RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
# Access rights by the ABI version that introduced them: write, remove and create; reparent; truncate.
_WRITE_RIGHTS = {1: 0b1_1111_1111_0010, 2: 1 << 13, 3: 1 << 14}
_CONNECT_TCP, _CONNECT_TCP_VERSION = 1 << 1, 4


def get_abi_version() -> int:
    """Return the kernel's Landlock version, or 0 if it has none."""
    if sys.platform != "linux":
        return 0
    return max(0, ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _QUERY_VERSION))


def restrict_process(writable_directories: list[str], *, deny_tcp: bool) -> None:
    """Deny all other writes and, with `deny_tcp`, outgoing connections. Do nothing without Landlock."""
    version = get_abi_version()
    if not version:
        return
    libc = ctypes.CDLL(None, use_errno=True)

    def check_status(status: int) -> int:
        if status < 0:
            raise OSError(ctypes.get_errno(), "Landlock could not restrict the process")
        return status

    rights = sum(bits for introduced, bits in _WRITE_RIGHTS.items() if introduced <= version)
    attributes = struct.pack(
        "QQ", rights, _CONNECT_TCP if deny_tcp and version >= _CONNECT_TCP_VERSION else 0
    )
    ruleset = check_status(libc.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    for directory in writable_directories:
        descriptor = os.open(directory, os.O_RDONLY)
        rule = struct.pack("=Qi", rights, descriptor)
        check_status(libc.syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0))
        os.close(descriptor)
    check_status(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    check_status(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
