/* An epoll loop with no runtime. A line "TIMES MS" on stdin makes it sleep for 10 ms and then work
 * for MS, TIMES over. It answers with the last span of work and its time outside epoll_wait. */
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
    int epoll = epoll_create1(0), times = 0, ms = 0, asked = 0;
    struct epoll_event event = {.events = EPOLLIN};
    long long busy = 0, start = 0, duration = 0;

    alarm(120);
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) != 0) return 1;
    dprintf(STDOUT_FILENO, "{\"pid\": %d}\n", getpid());
    for (;;) {
        int ready = epoll_wait(epoll, &event, 1, asked ? 10 : -1);
        long long woke = now();
        if (ready > 0) {
            char line[64] = {0};
            if (read(STDIN_FILENO, line, sizeof line - 1) <= 0) return 0;
            if (sscanf(line, "%d %d", &times, &ms) != 2) return 1;
            asked = 1;
            busy = 0;
        } else if (ready == 0 && times > 0) {
            times--;
            start = woke;
            do duration = now() - start;
            while (duration < ms * 1000000LL);
        } else if (ready == 0) {
            dprintf(STDOUT_FILENO, "{\"start_ns\": %lld, \"duration_ns\": %lld, \"busy_ns\": %lld}\n",
                    start, duration, busy);
            asked = 0;
        }
        busy += now() - woke;
    }
}
