/* A loop on the wait system call that argv[1] names, which counts its own calls. It makes them
 * raw, as a libc may substitute one for another. Each command is answered with the counts since
 * the last answer, under the names that a Record's `calls` has.
 *
 *   timeouts N   lets N waits time out
 *   CALL N       makes that receive call N times in vain, then three times with success
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

static struct {
    int waits, empty_waits, events, receives, futile_receives;
} counts;
static int epoll, listener, pair[2];

static int is(const char *name, const char *other) { return strcmp(name, other) == 0; }

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static long wait_for_stdin(const char *call, long ms) {
    struct epoll_event event;
    struct pollfd watched = {.fd = STDIN_FILENO, .events = POLLIN};
    struct timespec spec = {ms / 1000, ms % 1000 * 1000000};
    fd_set set;
    FD_ZERO(&set);
    FD_SET(STDIN_FILENO, &set);

#ifdef SYS_epoll_wait
    struct timeval value = {ms / 1000, ms % 1000 * 1000};
    if (is(call, "epoll_wait")) return syscall(SYS_epoll_wait, epoll, &event, 1, ms);
    if (is(call, "select")) return syscall(SYS_select, 1, &set, NULL, NULL, &value);
    if (is(call, "poll")) return syscall(SYS_poll, &watched, 1L, ms);
#endif
    if (is(call, "epoll_pwait")) return syscall(SYS_epoll_pwait, epoll, &event, 1, ms, NULL, 8L);
    if (is(call, "epoll_pwait2")) return syscall(SYS_epoll_pwait2, epoll, &event, 1, &spec, NULL, 8L);
    if (is(call, "pselect6")) return syscall(SYS_pselect6, 1, &set, NULL, NULL, &spec, NULL);
    if (is(call, "ppoll")) return syscall(SYS_ppoll, &watched, 1L, &spec, NULL, 8L);
    errno = EINVAL;
    return -1;
}

static long receive(const char *call) {
    char byte = 0;
    struct iovec vector = {&byte, 1};
    struct mmsghdr message = {.msg_hdr = {.msg_iov = &vector, .msg_iovlen = 1}};

    counts.receives++;
    if (is(call, "read")) return syscall(SYS_read, pair[0], &byte, 1L);
    if (is(call, "readv")) return syscall(SYS_readv, pair[0], &vector, 1L);
    if (is(call, "recvfrom")) return syscall(SYS_recvfrom, pair[0], &byte, 1L, 0, NULL, NULL);
    if (is(call, "recvmsg")) return syscall(SYS_recvmsg, pair[0], &message.msg_hdr, 0);
    if (is(call, "recvmmsg")) return syscall(SYS_recvmmsg, pair[0], &message, 1, 0, NULL);
    if (is(call, "accept")) return syscall(SYS_accept, listener, NULL, NULL);
    if (is(call, "accept4")) return syscall(SYS_accept4, listener, NULL, NULL, 0);
    errno = EINVAL;
    return -1;
}

/* Gives the call one thing to receive. */
static void feed(const char *call) {
    if (strncmp(call, "accept", 6) == 0) {
        struct sockaddr_un address;
        socklen_t length = sizeof address;
        int client = socket(AF_UNIX, SOCK_STREAM, 0);
        require(getsockname(listener, (struct sockaddr *)&address, &length) == 0, "getsockname");
        require(connect(client, (struct sockaddr *)&address, length) == 0, "connect");
        close(client);
    } else {
        require(write(pair[1], "x", 1) == 1, "write");
    }
}

static void exercise(const char *call, int futile) {
    for (int i = 0; i < futile; i++) {
        require(receive(call) < 0 && errno == EAGAIN, call);
        counts.futile_receives++;
    }
    for (int i = 0; i < 3; i++) {
        feed(call);
        require(receive(call) > 0, call);
    }
}

static void answer(void) {
    dprintf(STDOUT_FILENO,
            "{\"waits\": %d, \"empty_waits\": %d, \"events\": %d, \"receives\": %d, "
            "\"futile_receives\": %d}\n",
            counts.waits, counts.empty_waits, counts.events, counts.receives, counts.futile_receives);
    memset(&counts, 0, sizeof counts);
}

int main(int argc, char **argv) {
    struct epoll_event event = {.events = EPOLLIN};
    const struct sockaddr unnamed = {.sa_family = AF_UNIX};
    int timeouts = 0;

    if (argc != 2) return 2;
    alarm(120);
    epoll = epoll_create1(0);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) == 0, "epoll_ctl");
    require(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair) == 0, "socketpair");
    require(bind(listener, &unnamed, sizeof(sa_family_t)) == 0, "bind");
    require(listen(listener, 8) == 0, "listen");
    dprintf(STDOUT_FILENO, "{\"pid\": %d}\n", getpid());

    for (;;) {
        long ready = wait_for_stdin(argv[1], timeouts > 0 ? 2 : 120000);
        require(ready >= 0, argv[1]);
        counts.waits++;
        counts.events += ready;
        if (ready == 0) {
            counts.empty_waits++;
            timeouts--;
        } else {
            char line[64] = {0}, name[16];
            int times;
            counts.receives++;
            if (read(STDIN_FILENO, line, sizeof line - 1) <= 0) return 0;
            require(sscanf(line, "%15s %d", name, &times) == 2, line);
            if (is(name, "timeouts")) timeouts = times;
            else exercise(name, times);
        }
        if (timeouts == 0) answer();
    }
}
