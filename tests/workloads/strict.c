// Runs a command under a seccomp filter that kills the process for any system call that Node does
// not make by itself.
#define _GNU_SOURCE
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const unsigned ALLOWED[] = {
    SYS_accept4, SYS_access, SYS_arch_prctl, SYS_bind, SYS_brk, SYS_capget, SYS_clock_getres,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_clone, SYS_clone3, SYS_close, SYS_connect, SYS_dup3,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_wait, SYS_eventfd2, SYS_execve,
    SYS_exit, SYS_exit_group, SYS_fcntl, SYS_fstat, SYS_futex, SYS_getcwd, SYS_getdents64,
    SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpeername, SYS_getpid, SYS_getppid, SYS_getrandom,
    SYS_getrusage, SYS_getsockname, SYS_getsockopt, SYS_gettid, SYS_gettimeofday, SYS_getuid,
    SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup, SYS_ioctl, SYS_listen, SYS_lseek,
    SYS_lstat, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_newfstatat,
    SYS_openat, SYS_pipe2, SYS_pkey_alloc, SYS_pkey_mprotect, SYS_poll, SYS_prctl, SYS_pread64,
    SYS_prlimit64, SYS_read, SYS_readlink, SYS_restart_syscall, SYS_rseq, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
    SYS_sched_yield, SYS_set_robust_list, SYS_set_tid_address, SYS_setsockopt, SYS_shutdown,
    SYS_socket, SYS_stat, SYS_statx, SYS_sysinfo, SYS_time, SYS_uname, SYS_write, SYS_writev,
};
#define COUNT (sizeof ALLOWED / sizeof ALLOWED[0])

int main(int argc, char **argv) {
    struct sock_filter code[COUNT + 5] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, COUNT + 1),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    };
    for (size_t at = 0; at < COUNT; at++) {
        code[3 + at] = (struct sock_filter){BPF_JMP | BPF_JEQ | BPF_K, COUNT - at, 0, ALLOWED[at]};
    }
    code[COUNT + 3] = (struct sock_filter){BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS};
    code[COUNT + 4] = (struct sock_filter){BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW};
    struct sock_fprog filter = {COUNT + 5, code};
    if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
        execv(argv[1], argv + 1);
    }
    perror("strict");
    return 1;
}
