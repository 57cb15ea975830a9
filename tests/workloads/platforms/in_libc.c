/* An epoll loop that blocks inside the C library. A line on stdin names a way to do so and its
 * milliseconds, and is answered with the span. Each way is a function, called by `handle`. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define OWN __attribute__((noipa))

/* Counting after a call keeps it from becoming a jump. */
static volatile int calls;
static int ms;

static struct timespec span(void) { return (struct timespec){ms / 1000, ms % 1000 * 1000000L}; }

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

OWN static void in_sleep(void) {
    struct timespec time = span();
    calls += nanosleep(&time, NULL);
}

OWN static void in_poll(void) { calls += poll(NULL, 0, ms); }

OWN static void in_stream(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = span()}, NULL);
    FILE *stream = fdopen(timer, "r");
    if (stream != NULL) calls += fgetc(stream) + fclose(stream);
}

static void *sleeper(void *unused) {
    in_sleep();
    return unused;
}

OWN static void in_join(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, sleeper, NULL);
    calls += pthread_join(thread, NULL);
}

OWN static void in_child(void) {
    char command[32];
    snprintf(command, sizeof command, "sleep %d.%03d", ms / 1000, ms % 1000);
    calls += system(command);
}

OWN static int in_comparison(const void *one, const void *other) {
    in_sleep();
    return *(const int *)one - *(const int *)other;
}

OWN static void in_sort(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, in_comparison);
    calls += pair[0];
}

OWN static void in_handler(int number) {
    in_sleep();
    calls += number;
}

OWN static void in_signal(void) {
    signal(SIGUSR1, in_handler);
    calls += raise(SIGUSR1);
}

/* The samples fall anywhere in the library's functions, their first and last instructions too. */
OWN static void in_format(void) {
    char text[512];
    for (long long end = now() + ms * 1000000LL; now() < end;)
        for (int i = 0; i < 500; i++) calls += snprintf(text, sizeof text, "%s %d %f", "a", i, i * 1e30);
}

OWN static void handle(const char *way) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {{"sleep", in_sleep}, {"poll", in_poll}, {"stream", in_stream}, {"join", in_join},
                {"child", in_child}, {"sort", in_sort}, {"signal", in_signal}, {"format", in_format}};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (strcmp(way, ways[i].name) == 0) ways[i].run();
}

int main(void) {
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};

    alarm(120);
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) != 0) return 1;
    dprintf(STDOUT_FILENO, "{\"pid\": %d}\n", getpid());
    for (;;) {
        char line[64] = {0}, way[16];
        if (epoll_wait(epoll, &event, 1, -1) <= 0) continue;
        long long start = now();
        if (read(STDIN_FILENO, line, sizeof line - 1) <= 0) return 0;
        if (sscanf(line, "%15s %d", way, &ms) != 2) return 1;
        handle(way);
        dprintf(STDOUT_FILENO, "{\"start_ns\": %lld, \"duration_ns\": %lld}\n", start, now() - start);
    }
}
