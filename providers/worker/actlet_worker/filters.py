"""The seccomp allowlists. Any other system call fails with EPERM; any other ABI is fatal.

libseccomp compiles them ahead of time into `filters.json`, so that no host needs it installed and
a macOS or Windows host can seal a Linux container. After a change, run this module.
"""

import base64
import errno
import json
import tempfile
from pathlib import Path

_COMPILED = Path(__file__).with_name("filters.json")

Condition = tuple[int, int, int]
"""Argument number, mask, and the value that the masked argument must have."""

_INT = 0xFFFFFFFF
_PLAIN_CLOCKS = [[(0, _INT & ~0b1111, 0)]]  # other ids name other processes' clocks
_UNCONDITIONAL = """
    read readv write writev close poll ppoll select pselect6 restart_syscall
    brk mmap munmap mremap mprotect
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack exit exit_group
    gettimeofday time nanosleep sched_yield getrandom
    getpid gettid getuid geteuid getgid getegid
"""
_ALWAYS: dict[str, list[list[Condition]]] = {
    **{name: [[]] for name in _UNCONDITIONAL.split()},
    "clock_gettime": _PLAIN_CLOCKS,
    "clock_getres": _PLAIN_CLOCKS,
    "clock_nanosleep": _PLAIN_CLOCKS,
    "madvise": [[(2, _INT, advice)] for advice in (4, 8)],  # DONTNEED, FREE
    # Private WAIT, WAKE and WAIT_BITSET. A shared futex on a mapped library reaches siblings.
    "futex": [[(1, _INT & ~256, 128 | operation)] for operation in (0, 1, 9)],
}
_WRITING = 0o3 | 0o100 | 0o1000 | 0o2000 | 0o20000000  # O_ACCMODE, CREAT, TRUNC, APPEND, TMPFILE
_LOOKING = """
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    getdents64 getcwd lseek pread64
"""
_READING: dict[str, list[list[Condition]]] = {
    **{name: [[]] for name in _LOOKING.split()},
    "open": [[(1, _WRITING, 0)]],
    "openat": [[(2, _WRITING, 0)]],
    "fcntl": [[(1, _INT, command)] for command in (1, 2, 3)],  # GETFD, SETFD, GETFL
    "sched_getaffinity": [[(0, _INT, 0)]],
}
POLICIES = {"no_files": _ALWAYS, "own_files": _ALWAYS | _READING}
"""For each allowed call, the lists of conditions of which one must hold in full."""


def load(policy: str) -> dict[str, bytes]:
    """The BPF program for each machine, as `uname` names it."""
    compiled = json.loads(_COMPILED.read_bytes())[policy]
    return {machine: base64.b64decode(text) for machine, text in compiled.items()}


def compile_filter(policy: str, machine: str) -> bytes:
    import pyseccomp as seccomp

    architecture = getattr(seccomp.Arch, machine.upper())
    program = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    if not program.exist_arch(architecture):
        program.add_arch(architecture)
        program.remove_arch(seccomp.Arch.NATIVE)
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    program.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # a binary tree: the kernel loads it faster
    for name, alternatives in POLICIES[policy].items():
        if seccomp.resolve_syscall(architecture, name) < 0:
            continue  # arm64 lacks the older calls
        for conditions in alternatives:
            arguments = (seccomp.Arg(n, seccomp.MASKED_EQ, m, v) for n, m, v in conditions)
            program.add_rule(seccomp.ALLOW, name, *arguments)
    with tempfile.TemporaryFile() as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


if __name__ == "__main__":
    table = {
        policy: {
            m: base64.b64encode(compile_filter(policy, m)).decode() for m in ("aarch64", "x86_64")
        }
        for policy in POLICIES
    }
    _COMPILED.write_text(json.dumps(table, indent=2) + "\n")
