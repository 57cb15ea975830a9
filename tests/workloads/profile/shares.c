/* An epoll loop that is busy in short callbacks. The line "busy MS" is answered with the time that
 * each function took by its own clock. */
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static long long

static inline __attribute__((always_inline)) long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline __attribute__((always_inline)) long long compute(long long ns) {
    long long began = now();
    while (now() < began + ns)
        for (volatile int turn = 0; turn < 1000; turn++) {}
    return now() - began;
}

STEP encode(void) { return compute(2500000); }

STEP validate(void) { return compute(1500000); }

STEP wait_for_lock(void) {
    long long began = now();
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return now() - began;
}

int main(void) {
    int epoll = epoll_create1(0), ms;
    struct epoll_event event = {.events = EPOLLIN};

    alarm(120);
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) != 0) return 1;
    dprintf(STDOUT_FILENO, "{\"pid\": %d}\n", getpid());
    for (;;) {
        long long spent[3] = {0};
        char line[64] = {0};
        if (epoll_wait(epoll, &event, 1, 20) < 1) continue;
        if (read(STDIN_FILENO, line, sizeof line - 1) <= 0) return 0;
        if (sscanf(line, "busy %d", &ms) != 1) return 1;
        for (long long end = now() + ms * 1000000LL; now() < end; epoll_wait(epoll, &event, 1, 1)) {
            spent[0] += encode();
            spent[1] += validate();
            spent[2] += wait_for_lock();
        }
        dprintf(STDOUT_FILENO, "{\"encode\": %lld, \"validate\": %lld, \"wait_for_lock\": %lld}\n",
                spent[0], spent[1], spent[2]);
    }
}
