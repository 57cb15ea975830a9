// Two ways to stop being a loop that no probe on the loop's own thread sees.
// Each line on stdin makes a thread wait a few times, leave its loop, and work for 300 ms:
// "own" after closing the fd itself, "other" while the main thread closes it.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static int epoll;
static int is_own;
static pthread_barrier_t has_left;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *serve(void *unused) {
    (void)unused;
    struct epoll_event event;
    for (int pass = 0; pass < 10; pass++) epoll_wait(epoll, &event, 1, 20);
    if (is_own) close(epoll);
    pthread_barrier_wait(&has_left);
    const long long end = now() + 300000000;
    while (now() < end) {
    }
    return NULL;
}

int main(void) {
    char line[16];
    alarm(120);
    setvbuf(stdout, NULL, _IOLBF, 0);
    pthread_barrier_init(&has_left, NULL, 2);
    printf("{\"pid\": %d}\n", getpid());
    while (fgets(line, sizeof line, stdin)) {
        is_own = strncmp(line, "own", 3) == 0;
        pthread_t thread;
        epoll = epoll_create1(0);
        pthread_create(&thread, NULL, serve, NULL);
        pthread_barrier_wait(&has_left);
        if (!is_own) close(epoll);
        pthread_join(thread, NULL);
        puts("{}");
    }
    return 0;
}
