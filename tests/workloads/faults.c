// An epoll loop that, for each line on stdin, reads a mapped file that is not in the page cache.
// It makes the file at the path given, which has to be on a disk.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 4096, STALL_NS = 200000000, LIFETIME_S = 120 };

static long long read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void touch_cold_pages(int fd) {
    long long start = read_clock(CLOCK_MONOTONIC), cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    while (read_clock(CLOCK_MONOTONIC) - start < STALL_NS) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        char *map = mmap(NULL, PAGES * PAGE, PROT_READ, MAP_SHARED, fd, 0);
        if (map == MAP_FAILED) _exit(1);
        madvise(map, PAGES * PAGE, MADV_RANDOM);
        for (int page = 0; page < PAGES && read_clock(CLOCK_MONOTONIC) - start < STALL_NS; page++)
            (void)*(volatile char *)(map + page * PAGE);
        munmap(map, PAGES * PAGE);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    dprintf(1, "{\"start_ns\": %lld, \"duration_ns\": %lld, \"cpu_ns\": %lld, \"faults\": %ld}\n",
            start, read_clock(CLOCK_MONOTONIC) - start, read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu,
            usage.ru_majflt);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    alarm(LIFETIME_S);
    char page[PAGE];
    memset(page, 1, sizeof page);
    int fd = open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (int i = 0; i < PAGES; i++)
        if (write(fd, page, sizeof page) != PAGE) _exit(1);
    fsync(fd);

    int loop = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(loop, EPOLL_CTL_ADD, 0, &event);
    dprintf(1, "{\"pid\": %d}\n", getpid());
    for (;;) {
        if (epoll_wait(loop, &event, 1, 10) < 1) continue;
        if (read(0, page, sizeof page) < 1) _exit(0);
        touch_cold_pages(fd);
    }
}
