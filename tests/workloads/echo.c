/* One echo server written five ways, and its client.
 *
 *   echo MODEL [PORT]              serves; MODEL is blocking, busy_poll, select, epoll or io_uring
 *   echo client PORT CONNECTIONS   connects, then answers each line on stdin:
 *       ROUNDS ACTIVE PAUSE_US     echoes a message on ACTIVE connections at once, ROUNDS times
 *       stall                      makes the server work for 200 ms, and print that span
 */
#define _GNU_SOURCE
#include "sockets.h"
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/select.h>

enum { MESSAGE = 64, MOST_FDS = 16384, BATCH = 256, STALL = 's' };

static int listener;

NAMED static void planted_stall(void) {
    long long start = now(), duration;
    do duration = now() - start;
    while (duration < 200 * MS);
    dprintf(STDOUT_FILENO, "{\"start_ns\": %lld, \"duration_ns\": %lld}\n", start, duration);
}

static void handle(const char *message) {
    if (message[0] == STALL) planted_stall();
}

enum outcome { ECHOED, NOTHING, CLOSED };

static enum outcome echo(int fd) {
    char message[MESSAGE];
    ssize_t size = recv(fd, message, sizeof message, 0);
    if (size < 0 && errno == EAGAIN) return NOTHING;
    if (size > 0) {
        handle(message);
        if (send(fd, message, size, MSG_NOSIGNAL) == size) return ECHOED;
    }
    close(fd);
    return CLOSED;
}

// cppcheck-suppress constParameterCallback
static void *serve_connection(void *argument) {
    int fd = (intptr_t)argument;
    char name[16];
    snprintf(name, sizeof name, "conn-%hu", (unsigned short)fd);
    pthread_setname_np(pthread_self(), name);
    while (echo(fd) != CLOSED) {}
    return NULL;
}

static void serve_blocking(void) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    for (;;) {
        pthread_t thread;
        intptr_t fd = accept(listener, NULL, NULL);
        require(fd >= 0, "accept");
        require(pthread_create(&thread, &small, serve_connection, (void *)fd) == 0, "pthread_create");
    }
}

static void serve_busy_poll(void) {
    static int fds[MOST_FDS];
    int count = 0;
    fcntl(listener, F_SETFL, O_NONBLOCK);
    for (;; sleep_us(1000)) {
        int fd;
        while (count < MOST_FDS && (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0)
            fds[count++] = fd;
        for (int i = count - 1; i >= 0; i--)
            if (echo(fds[i]) == CLOSED) fds[i] = fds[--count];
    }
}

static void serve_select(void) {
    fd_set all;
    int highest = listener;
    FD_ZERO(&all);
    FD_SET(listener, &all);
    for (;;) {
        fd_set ready = all;
        if (select(highest + 1, &ready, NULL, NULL, NULL) < 0) continue;
        for (int fd = listener + 1; fd <= highest; fd++)
            if (FD_ISSET(fd, &ready) && echo(fd) == CLOSED) FD_CLR(fd, &all);
        if (FD_ISSET(listener, &ready)) {
            int fd = accept(listener, NULL, NULL);
            require(fd >= 0 && fd < FD_SETSIZE, "accept");
            FD_SET(fd, &all);
            if (fd > highest) highest = fd;
        }
    }
}

/* Edge-triggered, so it reads each socket until one EAGAIN. */
static void serve_epoll(void) {
    struct epoll_event events[BATCH], added = {.events = EPOLLIN, .data.fd = listener};
    int epoll = epoll_create1(0);
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &added) == 0, "epoll_ctl");
    added.events |= EPOLLET;
    for (;;) {
        int ready = epoll_wait(epoll, events, BATCH, -1);
        for (int i = 0; i < ready; i++) {
            if (events[i].data.fd == listener) {
                added.data.fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
                require(epoll_ctl(epoll, EPOLL_CTL_ADD, added.data.fd, &added) == 0, "accept");
            } else {
                while (echo(events[i].data.fd) == ECHOED) {}
            }
        }
    }
}

enum operation { ACCEPT, RECEIVE, SEND, OPERATIONS };
static struct io_uring ring;
static char messages[MOST_FDS][MESSAGE];

static void queue(enum operation operation, int fd, int size) {
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    require(entry != NULL && fd >= 0 && fd < MOST_FDS, "queue");
    if (operation == ACCEPT) io_uring_prep_accept(entry, fd, NULL, NULL, 0);
    if (operation == RECEIVE) io_uring_prep_recv(entry, fd, messages[fd], size, 0);
    if (operation == SEND) io_uring_prep_send(entry, fd, messages[fd], size, MSG_NOSIGNAL);
    entry->user_data = fd * OPERATIONS + operation;
}

static void complete(enum operation operation, int fd, int result) {
    if (operation == ACCEPT) {
        queue(RECEIVE, result, MESSAGE);
        queue(ACCEPT, listener, 0);
    } else if (result <= 0) {
        close(fd);
    } else if (operation == RECEIVE) {
        handle(messages[fd]);
        queue(SEND, fd, result);
    } else {
        queue(RECEIVE, fd, MESSAGE);
    }
}

static void serve_io_uring(void) {
    errno = -io_uring_queue_init(2 * BATCH, &ring, 0);
    require(errno == 0, "io_uring_setup");
    queue(ACCEPT, listener, 0);
    for (;;) {
        struct io_uring_cqe *done[BATCH];
        unsigned count;
        io_uring_submit_and_wait(&ring, 1);
        count = io_uring_peek_batch_cqe(&ring, done, BATCH);
        for (unsigned i = 0; i < count; i++)
            complete(done[i]->user_data % OPERATIONS, done[i]->user_data / OPERATIONS, done[i]->res);
        io_uring_cq_advance(&ring, count);
    }
}

static void exchange(const int *fds, int count, char first) {
    char message[MESSAGE] = {first};
    for (int i = 0; i < count; i++) require(send(fds[i], message, MESSAGE, 0) == MESSAGE, "send");
    for (int i = 0; i < count; i++)
        require(recv(fds[i], message, MESSAGE, MSG_WAITALL) == MESSAGE, "recv");
}

static int client(int port, int connections) {
    static int fds[MOST_FDS];
    char line[64];

    if (connections < 1 || connections > MOST_FDS) return 2;
    /* One message on each, so that the server has taken on every connection by the greeting. */
    for (int i = 0; i < connections; i++) {
        fds[i] = connect_to(port);
        exchange(&fds[i], 1, 0);
    }
    dprintf(STDOUT_FILENO, "{\"pid\": %d, \"messages\": %d}\n", getpid(), connections);
    while (fgets(line, sizeof line, stdin)) {
        int rounds = 1, active = 1, pause_us = 0, stalls = is(line, "stall\n");
        if (!stalls && sscanf(line, "%d %d %d", &rounds, &active, &pause_us) != 3) return 2;
        if (active > connections) return 2;
        for (int round = 0; round < rounds; round++) {
            exchange(fds, active, stalls ? STALL : 0);
            if (pause_us > 0) sleep_us(pause_us);
        }
        dprintf(STDOUT_FILENO, "{\"messages\": %d}\n", rounds * active);
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    alarm(120);
    allow_many_fds();
    if (argc == 4 && is(argv[1], "client")) return client(atoi(argv[2]), atoi(argv[3]));

    listener = listen_on(argc > 2 ? atoi(argv[2]) : 0);
    dprintf(STDOUT_FILENO, "{\"pid\": %d, \"port\": %d}\n", getpid(), port_of(listener));
    if (is(argv[1], "blocking")) serve_blocking();
    if (is(argv[1], "busy_poll")) serve_busy_poll();
    if (is(argv[1], "select")) serve_select();
    if (is(argv[1], "epoll")) serve_epoll();
    if (is(argv[1], "io_uring")) serve_io_uring();
    return 2;
}
