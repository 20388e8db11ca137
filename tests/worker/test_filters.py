"""Run the committed BPF for both architectures in an interpreter, against the written policy."""

import errno
import os
import struct

import pytest

from actlet_worker import filters

seccomp = pytest.importorskip("pyseccomp")

ALLOW, DENY, KILL = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
every = pytest.mark.parametrize(
    ("policy", "machine"), [(p, m) for p in filters.POLICIES for m in AUDIT_ARCH]
)


def verdict(program, arch, number, arguments=()):
    data = struct.pack("<IIQ6Q", number, arch, 0, *[*arguments, *[0] * 6][:6])
    at = held = 0
    while True:
        code, if_true, if_false, k = struct.unpack_from("<HBBI", program, at * 8)
        at += 1
        if code == 0x06:
            return k
        if code == 0x20:
            (held,) = struct.unpack_from("<I", data, k)
        elif code == 0x54:
            held &= k
        elif code == 0x05:
            at += k
        else:
            at += if_true if {0x15: held == k, 0x25: held > k, 0x35: held >= k}[code] else if_false


def number_of(machine, name):
    return seccomp.resolve_syscall(getattr(seccomp.Arch, machine.upper()), name)


@every
def test_the_compiled_filter_is_the_written_policy(policy, machine):
    program = filters.load(policy)[machine]
    rules = {number_of(machine, name): rule for name, rule in filters.POLICIES[policy].items()}
    samples = [*range(18), 100, 64, 128, 129, 137, 393, 512, 0x80000, 0x410000, 2**32, 2**64 - 6]
    for number in range(600):
        for sample in samples if number in rules else (0,):
            allowed = any(
                all(sample & mask == value for _, mask, value in conditions)
                for conditions in rules.get(number, ())
            )
            got = verdict(program, AUDIT_ARCH[machine], number, [sample] * 6)
            assert got == (ALLOW if allowed else DENY), (number, sample)


@every
def test_no_way_to_other_processes_the_network_or_writing(policy, machine):
    program = filters.load(policy)[machine]
    names = """socket socketpair connect sendmsg clone clone3 execve execveat kill tgkill ptrace
        process_vm_readv pidfd_open prctl prlimit64 ioctl io_uring_setup bpf userfaultfd openat2
        memfd_create unlinkat renameat mkdirat mount unshare uname sysinfo shmget keyctl"""
    if policy == "no_files":
        names += " openat newfstatat statx faccessat readlinkat getcwd getdents64 chdir statfs"
    for name in names.split():
        assert verdict(program, AUDIT_ARCH[machine], number_of(machine, name)) == DENY, name
    for flags in (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC):
        assert (
            verdict(program, AUDIT_ARCH[machine], number_of(machine, "openat"), [0, 0, flags])
            == DENY
        )


@every
def test_other_abis_are_fatal(policy, machine):
    program = filters.load(policy)[machine]
    for arch in (0x40000003, 0x40000028):  # i386, arm
        assert verdict(program, arch, 3) == KILL
    assert verdict(program, AUDIT_ARCH[machine], 0x40000000) != ALLOW  # x32's read
