/* Loops that waste CPU, and loops that only look as if they did: `waste SCENARIO [WAIT]`, where
 * WAIT is epoll, poll or select. It greets with the socket that is at fault, if one is. A line "MS"
 * on stdin runs the scenario for that long; it then answers with its own counts, and exits. */
#define _GNU_SOURCE
#include "sockets.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/timerfd.h>

enum { SWEPT = 100, WITH_DATA = 5, SCANNED = 900, REFILL = 4096 };

static struct {
    long long waits, receives, futile_receives, sends, fds_scanned, fds_ready;
} counts;
static int epoll, ours[SCANNED], theirs[SCANNED];
/* The one fd that `wait_for_watched` asks about. */
static struct pollfd watched;
static const char *wait_call = "epoll";
static long long deadline;

static void open_connections(int count) {
    int listener = listen_on(0);
    for (int i = 0; i < count; i++) {
        theirs[i] = connect_to(port_of(listener));
        ours[i] = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        require(ours[i] >= 0, "accept");
    }
}

static void watch(int fd, short events) {
    /* As in most programs, what epoll hands back is a pointer and not the fd. */
    struct epoll_event event = {.events = events, .data.ptr = &watched};
    watched = (struct pollfd){.fd = fd, .events = events};
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

static inline __attribute__((always_inline)) int wait_for_watched(int ms) {
    struct epoll_event event;
    struct timeval timeout = {ms / 1000, ms % 1000 * 1000};
    fd_set reads, writes;

    counts.waits++;
    if (wait_call[0] == 'e') return epoll_wait(epoll, &event, 1, ms);
    if (wait_call[0] == 'p') {
        struct pollfd both[] = {{.fd = STDIN_FILENO, .events = POLLIN}, watched};
        return poll(both, 2, ms);
    }
    FD_ZERO(&reads);
    FD_ZERO(&writes);
    FD_SET(watched.fd, watched.events == POLLIN ? &reads : &writes);
    return select(watched.fd + 1, &reads, &writes, NULL, &timeout);
}

static inline __attribute__((always_inline)) void try_receive(int fd) {
    char byte;
    counts.receives++;
    if (recv(fd, &byte, 1, 0) < 0 && errno == EAGAIN) counts.futile_receives++;
}

static void send_zeros(int fd, size_t size) {
    static const char zeros[REFILL];
    counts.sends++;
    require(send(fd, zeros, size, 0) > 0 || errno == EAGAIN, "send");
}

NAMED static void sweep_sockets(int pause_us) {
    for (long sweep = 0; now() < deadline; sweep++) {
        for (int i = 0; i < WITH_DATA && sweep % REFILL == 0; i++) send_zeros(theirs[i], REFILL);
        long long began = now();
        for (int i = 0; i < SWEPT; i++) try_receive(ours[i]);
        /* On a fast machine it pauses for less, so that the sweeps stay a share worth a finding. */
        long most_us = (now() - began) * 10 / 1000;
        if (pause_us > 0) sleep_us(pause_us < most_us ? pause_us : most_us);
    }
}

NAMED static void retry_one_socket(void) {
    while (now() < deadline) try_receive(ours[0]);
}

/* The next timer is always under 1 ms away, and the division rounds down. */
NAMED static void await_timers(void) {
    for (long long time = now(), due = time; time < deadline; time = now()) {
        if (time >= due) due = time + MS * 9 / 10;
        wait_for_watched((due - time) / MS);
    }
}

NAMED static void ignore_events(int ms) {
    while (now() < deadline) wait_for_watched(ms);
}

NAMED static void spin_flat_out(void) {
    while (now() < deadline)
        for (int i = 0; i < 1000; i++) wait_for_watched(0);
}

NAMED static void write_each_pass(int ms) {
    while (now() < deadline) {
        wait_for_watched(ms);
        send_zeros(ours[0], 64);
    }
}

NAMED static void select_over_all(void) {
    const struct itimerspec often = {{0, MS / 8}, {0, MS / 8}};
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    fd_set all;

    require(timerfd_settime(timer, 0, &often, NULL) == 0, "timerfd_settime");
    FD_ZERO(&all);
    FD_SET(timer, &all);
    for (int i = 1; i < SCANNED; i++) FD_SET(i % 2 ? ours[i / 2] : theirs[i / 2], &all);
    while (now() < deadline) {
        fd_set ready = all;
        unsigned long long expiries;
        counts.waits++;
        counts.fds_scanned += SCANNED;
        counts.fds_ready += select(timer + 1, &ready, NULL, NULL, NULL);
        counts.receives++;
        require(read(timer, &expiries, sizeof expiries) > 0, "read");
    }
}

static void start_reader(void) {
    static char buffer[1 << 16];
    if (fork() != 0) return;
    close(ours[0]);
    while (read(theirs[0], buffer, sizeof buffer) > 0) {}
    _exit(0);
}

static void *await_work(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    pthread_cond_wait(&has_work, &lock);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void prepare(const char *scenario) {
    int sweeps = is(scenario, "sweep") || is(scenario, "sweep_and_sleep");
    pthread_t parked;

    epoll = epoll_create1(0);
    open_connections(is(scenario, "scan") ? SCANNED / 2 : sweeps ? SWEPT : 1);
    watch(ours[0], is(scenario, "writable") || is(scenario, "download") ? POLLOUT : POLLIN);
    if (is(scenario, "closed")) shutdown(theirs[0], SHUT_WR);
    if (is(scenario, "download") || is(scenario, "stream")) start_reader();
    for (int i = 0; i < 4 && is(scenario, "asleep"); i++)
        require(pthread_create(&parked, NULL, await_work, NULL) == 0, "pthread_create");
}

static void run(const char *scenario) {
    if (is(scenario, "sweep")) sweep_sockets(0);
    else if (is(scenario, "sweep_and_sleep")) sweep_sockets(1000);
    else if (is(scenario, "retry")) retry_one_socket();
    else if (is(scenario, "rounded")) await_timers();
    else if (is(scenario, "spin")) spin_flat_out();
    else if (is(scenario, "writable") || is(scenario, "closed")) ignore_events(1000);
    else if (is(scenario, "asleep")) ignore_events(60000);
    else if (is(scenario, "scan")) select_over_all();
    else if (is(scenario, "download")) write_each_pass(1000);
    else if (is(scenario, "stream")) write_each_pass(0);
    else exit(2);
}

int main(int argc, char **argv) {
    char line[32] = {0};
    long long start, cpu;

    if (argc < 2) return 2;
    if (argc > 2) wait_call = argv[2];
    alarm(120);
    prepare(argv[1]);
    dprintf(STDOUT_FILENO,
            "{\"pid\": %d, \"epoll\": %d, \"fd\": %d, \"local\": \"127.0.0.1:%d\", "
            "\"peer\": \"127.0.0.1:%d\"}\n",
            getpid(), epoll, ours[0], port_of(ours[0]), port_of(theirs[0]));
    if (read(STDIN_FILENO, line, sizeof line - 1) <= 0) return 0;

    start = now();
    cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    deadline = start + atoi(line) * MS;
    run(argv[1]);
    counts.sends++; /* The answer. */
    dprintf(STDOUT_FILENO,
            "{\"duration_ns\": %lld, \"cpu_ns\": %lld, \"waits\": %lld, \"receives\": %lld, "
            "\"futile_receives\": %lld, \"sends\": %lld, \"fds_scanned\": %lld, \"fds_ready\": %lld}\n",
            now() - start, read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu, counts.waits, counts.receives,
            counts.futile_receives, counts.sends, counts.fds_scanned, counts.fds_ready);
    return 0;
}
