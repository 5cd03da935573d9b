"""What a child gives up before it reads its job: the network, other processes and all files but a few."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

from tensorkiln.codegen.toolchain import cache_folder

_SYSTEM_FILES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/dev/urandom", "/proc/cpuinfo", "/sys/devices/system/cpu"),
)
_REFUSED_CALLS = (
    # The network. io_uring opens sockets without these calls.
    *("socket", "socketpair", "connect", "io_uring_setup"),
    # Other processes, and what they share.
    *("kill", "tkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open", "pidfd_getfd", "pidfd_send_signal"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "setpriority", "ioprio_set", "sched_setscheduler"),
    *("shmget", "shmat", "shmctl", "semget", "semctl", "msgget", "msgctl", "mq_open", "keyctl", "add_key"),
    # Leaving the process group, by which the job is killed.
    *("setsid", "setpgid"),
    # Parts of the kernel that a compiler has no use for.
    *("unshare", "setns", "bpf", "perf_event_open", "userfaultfd", "memfd_create"),
)
# Landlock does not guard a file's metadata. Linkers set modes and stop if they cannot, so these pretend to succeed.
_IGNORED_CALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat", "utime", "utimes"),
    *("futimesat", "utimensat", "setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION_3 = 0x20080522


def missing_protections() -> list[str]:
    """What this platform cannot enforce, in words for an operator."""
    lacks = {
        "files: it needs Linux 5.13 with Landlock": _has_landlock,
        "the network: it needs libseccomp": _has_seccomp,
    }
    return [f"jobs cannot be kept from {what}" for what, is_present in lacks.items() if not is_present()]


def installation() -> list[Path]:
    python = (Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    return [*map(Path, filter(None, sys.path)), *python, *map(Path, _SYSTEM_FILES), cache_folder()]


def confine(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """Binds the calling thread and all that it starts, for good."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # With its capabilities, root could raise its own limits again.
        if libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()) != 0:
            raise OSError(ctypes.get_errno(), "capset failed")
    if _has_landlock():
        _restrict_files([*installation(), *readable, Path("/proc/self")], [*writable, Path(os.devnull)])
    if _has_seccomp():
        _restrict_calls()


def _has_landlock() -> bool:
    try:
        import landlock

        return bool(landlock.landlock_abi_version() >= 1)
    except (ImportError, OSError):
        return False


def _has_seccomp() -> bool:
    try:
        import pyseccomp  # noqa: F401
    except (ImportError, RuntimeError):
        return False
    return True


def _restrict_files(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    from landlock import FSAccess, Ruleset

    read = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE
    # No links or special files, which could mislead the worker that collects the outputs.
    special = FSAccess.MAKE_SYM | FSAccess.MAKE_FIFO | FSAccess.MAKE_SOCK | FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK
    ruleset = Ruleset()
    for paths, access in ((readable, read), (writable, FSAccess.all() & ~special)):
        for path in filter(os.path.exists, paths):
            ruleset.allow(path, rules=access if path.is_dir() else access & FSAccess.all_file())
    ruleset.apply()


def _restrict_calls() -> None:
    import pyseccomp

    refuse = pyseccomp.ERRNO(errno.EPERM)
    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for names, action in ((_REFUSED_CALLS, refuse), (_IGNORED_CALLS, pyseccomp.ERRNO(0))):
        for name in names:
            # An old libseccomp does not know the newest calls.
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:
                calls.add_rule(action, name)
    # A process still needs these for itself: abort() signals its own thread.
    calls.add_rule(refuse, "tgkill", pyseccomp.Arg(0, pyseccomp.NE, os.getpid()))
    calls.add_rule(refuse, "prlimit64", pyseccomp.Arg(0, pyseccomp.NE, 0))
    calls.load()
