/* Loops on threads other than the main one, which takes the commands. The argument chooses:
 *   shared              four threads on one epoll fd; `storm MS` floods them, `block MS` holds all
 *   poll, select, lone  one thread, `lone` polling a single fd; `lock MS` holds its callback's mutex
 *   pool                a worker that polls in each task, and sleeps between them; `task` gives one
 *   hung                an epoll loop that is stuck in a callback before the greeting
 *   unserved            an epoll fd with a listening socket, on which nothing ever waits */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>

#include "sockets.h"

enum { WORKERS = 4, FLOODS = 2 };

static const char *mode;
static int epoll, wake, other, floods[FLOODS], tasks;
static _Atomic long long flood_until, block_until, events, blocked, last_blocked_at;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_task = PTHREAD_COND_INITIALIZER;

static void ring(int fd) { require(eventfd_write(fd, 1) == 0, "eventfd_write"); }

static void drain(int fd) {
    eventfd_t count;
    eventfd_read(fd, &count);
}

static void watch(int operation, int fd, unsigned flags) {
    struct epoll_event event = {EPOLLIN | flags, {.fd = fd}};
    require(epoll_ctl(epoll, operation, fd, &event) == 0, "epoll_ctl");
}

/* `wake` stays ready until the block is over, so that each worker comes here. */
NAMED static void planted_block(void) {
    if (++blocked == WORKERS) last_blocked_at = now();
    const struct timespec until = {block_until / (1000 * MS), block_until % (1000 * MS)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    drain(wake);
}

NAMED static void take_mutex(void) {
    drain(wake);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

static void *serve_epoll(void *unused) {
    for (struct epoll_event event;;) {
        if (epoll_wait(epoll, &event, 1, -1) < 1) continue;
        if (event.data.fd == wake) {
            planted_block();
            continue;
        }
        drain(event.data.fd);
        events++;
        if (now() < flood_until) ring(event.data.fd);
        watch(EPOLL_CTL_MOD, event.data.fd, EPOLLONESHOT);
    }
    return unused;
}

static void *serve_poll(void *unused) {
    for (;;) {
        struct pollfd fds[] = {{wake, POLLIN, 0}, {other, POLLIN, 0}};
        fd_set set;
        FD_ZERO(&set);
        FD_SET(wake, &set);
        FD_SET(other, &set);
        int ready = is(mode, "select") ? select(other + 1, &set, NULL, NULL, NULL)
                                       : poll(fds, is(mode, "lone") ? 1 : 2, -1);
        if (ready > 0) take_mutex();
    }
    return unused;
}

NAMED static void run_task(void) {
    struct pollfd fds[] = {{wake, POLLIN, 0}, {other, POLLIN, 0}};
    for (int i = 0; i < 3; i++) poll(fds, 2, 20);
}

static void *serve_tasks(void *unused) {
    for (;; run_task()) {
        pthread_mutex_lock(&mutex);
        while (tasks == 0) pthread_cond_wait(&has_task, &mutex);
        tasks--;
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

static void start(void *(*serve)(void *), int count) {
    pthread_t thread;
    while (count--) require(pthread_create(&thread, NULL, serve, NULL) == 0, "pthread_create");
}

static void begin_block(long long ms) {
    blocked = 0;
    block_until = now() + ms * MS;
    ring(wake);
}

static void set_up(void) {
    wake = eventfd(0, EFD_NONBLOCK);
    other = eventfd(0, EFD_NONBLOCK);
    if (is(mode, "pool")) return start(serve_tasks, 1);
    if (is(mode, "poll") || is(mode, "select") || is(mode, "lone")) return start(serve_poll, 1);
    epoll = epoll_create1(0);
    if (is(mode, "unserved")) {
        watch(EPOLL_CTL_ADD, other = listen_on(0), 0);
        return start(serve_tasks, 1);
    }
    watch(EPOLL_CTL_ADD, wake, 0);
    for (int i = 0; i < FLOODS; i++) watch(EPOLL_CTL_ADD, floods[i] = eventfd(0, 0), EPOLLONESHOT);
    start(serve_epoll, is(mode, "hung") ? 1 : WORKERS);
    if (is(mode, "hung"))
        for (begin_block(100000); blocked == 0;) sleep_us(1000);
}

/* Gives the span for which the loop was deaf, or else that of the command. */
static void obey(const char *command, long long ms) {
    long long began = now(), ended = began + ms * MS;
    if (is(command, "storm")) {
        flood_until = ended;
        for (int i = 0; i < FLOODS; i++) ring(floods[i]);
        sleep_us(ms * 1000 + 20000);
    } else if (is(command, "block")) {
        begin_block(ms);
        sleep_us(ms * 1000 + 20000);
        began = last_blocked_at;
        ended = block_until;
    } else if (is(command, "lock")) {
        for (int i = 0; i < 3; i++, sleep_us(5000)) ring(wake);
        pthread_mutex_lock(&mutex);
        began = now();
        ring(wake);
        sleep_us(ms * 1000);
        ended = now();
        pthread_mutex_unlock(&mutex);
        sleep_us(20000);
    } else {
        pthread_mutex_lock(&mutex);
        tasks++;
        pthread_cond_signal(&has_task);
        pthread_mutex_unlock(&mutex);
        sleep_us(ms * 1000);
    }
    printf("{\"start_ns\": %lld, \"duration_ns\": %lld, \"events\": %lld}\n", began, ended - began, events);
}

int main(int count, char **arguments) {
    char command[16];
    long long ms;
    require(count == 2, "usage: threaded MODE");
    mode = arguments[1];
    alarm(120);
    setlinebuf(stdout);
    set_up();
    printf("{\"pid\": %d}\n", getpid());
    while (scanf("%15s %lld", command, &ms) == 2) obey(command, ms);
    return 0;
}
