"""The `kernel` seccomp profile. The image build compiles it: `python -m … > kernel.bpf`.

It lists what plain computation needs. All else fails with EPERM: sockets, programs, ptrace,
namespaces, and whatever outlives a process or acts on another (IPC objects, keys, priorities).
The template installs it once. Its children need `setresuid`, which without a capability can only
give up uids.
"""

import errno
import socket
import sys

import pyseccomp

ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile
    open openat creat close close_range dup dup2 dup3 fcntl flock pipe pipe2 fadvise64
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents getdents64 getcwd chdir fchdir umask
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
    chmod fchmod fchmodat truncate ftruncate fsync fdatasync utime utimes utimensat
    listxattr llistxattr flistxattr getxattr lgetxattr fgetxattr
    brk mmap munmap mremap mprotect madvise msync mincore membarrier
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack alarm getitimer setitimer pause kill tkill tgkill restart_syscall
    fork vfork wait4 waitid exit exit_group setsid setpgid
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity
    getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getgroups setresuid
    getpgid getpgrp getsid getpriority getrlimit setrlimit prlimit64 getrusage getcpu
    uname sysinfo times getrandom
    time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    eventfd eventfd2 ioctl
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt setsockopt
""".split()
NAMESPACE_FLAGS = 0x7E020000
SOCKET_TYPE_MASK = 0xF


def build() -> pyseccomp.SyscallFilter:
    profile = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in ALLOWED:
        profile.add_rule(pyseccomp.ALLOW, name)
    masked = pyseccomp.MASKED_EQ
    profile.add_rule(pyseccomp.ALLOW, "clone", pyseccomp.Arg(0, masked, NAMESPACE_FLAGS, 0))
    # A filter cannot read clone3's flags. This answer sends the C library back to clone.
    profile.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    # asyncio and multiprocessing talk to themselves over a pair. Streams reach nobody else.
    profile.add_rule(
        pyseccomp.ALLOW,
        "socketpair",
        pyseccomp.Arg(0, pyseccomp.EQ, socket.AF_UNIX),
        pyseccomp.Arg(1, masked, SOCKET_TYPE_MASK, socket.SOCK_STREAM),
    )
    return profile


if __name__ == "__main__":
    build().export_bpf(sys.stdout.buffer)
