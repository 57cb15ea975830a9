// An epoll loop that maps what it is told to, also from a FUSE mount of its own that can hang.
// Its argument is a folder. The mount has one file, a copy of this program, and does not answer
// while the folder has a file named `hang`.
//
// Link it statically. While its mmap lock is held, a uprobe on any file that it maps would wait
// for that lock, and every fork on the host with it. For the same reason it has no `epoll_wait`.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, FILE_NODE = 2, MOST_READ = 128 << 10, LIFETIME_S = 60 };
enum { CACHED, DIRECT };

static void need(int is_done, const char *what) {
    if (is_done) return;
    perror(what);
    _exit(1);
}

static int rest(long ms) {
    return nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, NULL);
}

static void reply(int device, const struct fuse_in_header *to, int error, void *body, size_t size) {
    struct fuse_out_header head = {.len = sizeof head + size, .error = -error, .unique = to->unique};
    const struct iovec parts[] = {{&head, sizeof head}, {body, size}};
    need(writev(device, parts, 2) > 0 || errno == ENOENT, "reply");
}

static struct fuse_attr attributes(uint64_t node, int content) {
    return (struct fuse_attr){.ino = node,
                              .nlink = 1,
                              .size = lseek(content, 0, SEEK_END),
                              .mode = (node == FILE_NODE ? S_IFREG : S_IFDIR) | 0555};
}

// When the server ends, the kernel fails every request, so nothing waits for longer than that.
static void serve(int device) {
    static uint64_t request[MOST_READ / 8];
    static char data[MOST_READ];
    const struct fuse_in_header *head = (const void *)request;
    int content = open("/proc/self/exe", O_RDONLY);
    alarm(LIFETIME_S);
    while (read(device, request, sizeof request) > 0) {
        while (access("hang", F_OK) == 0) rest(5);
        switch (head->opcode) {
        case FUSE_INIT: {
            struct fuse_init_out out = {.major = 7, .minor = 31, .max_write = PAGE};
            out.flags = FUSE_ASYNC_READ;
            out.max_readahead = PAGE;
            reply(device, head, 0, &out, sizeof out);
            break;
        }
        case FUSE_LOOKUP: {
            struct fuse_entry_out out = {.nodeid = FILE_NODE, .attr = attributes(FILE_NODE, content)};
            reply(device, head, 0, &out, sizeof out);
            break;
        }
        case FUSE_GETATTR: {
            struct fuse_attr_out out = {.attr = attributes(head->nodeid, content)};
            reply(device, head, 0, &out, sizeof out);
            break;
        }
        case FUSE_OPEN: {
            const struct fuse_open_in *in = (const void *)(head + 1);
            struct fuse_open_out out = {.open_flags = (in->flags & O_NOATIME) ? FOPEN_DIRECT_IO : 0};
            reply(device, head, 0, &out, sizeof out);
            break;
        }
        case FUSE_READ: {
            const struct fuse_read_in *in = (const void *)(head + 1);
            ssize_t size = pread(content, data, in->size < MOST_READ ? in->size : MOST_READ, in->offset);
            reply(device, head, 0, data, size < 0 ? 0 : size);
            break;
        }
        case FUSE_FLUSH:
        case FUSE_RELEASE:
            reply(device, head, 0, NULL, 0);
            break;
        case FUSE_FORGET:
        case FUSE_BATCH_FORGET:
        case FUSE_INTERRUPT:
            break;
        default:
            reply(device, head, ENOSYS, NULL, 0);
        }
    }
    _exit(0);
}

static void mount_own(void) {
    char options[96];
    int device = open("/dev/fuse", O_RDWR);
    need(device >= 0, "this test needs /dev/fuse");
    need(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0, "unshare");
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    need(mkdir("mount", 0755) == 0 && mount("test", "mount", "fuse", 0, options) == 0, "mount");
    if (fork() == 0) serve(device);
    close(device);
}

static char *map(int fd, int protection) {
    char *page = mmap(NULL, PAGE, protection, MAP_PRIVATE, fd, 0);
    need(page != MAP_FAILED, "mmap");
    return page;
}

// Makes the file `mapped` whenever it gets the mmap lock.
static void *keep_mapping(void *unused) {
    while (munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, 0, 0), PAGE) == 0) {
        mknod("mapped", S_IFREG | 0600, 0);
        rest(10);
    }
    return unused;
}

static int fds[2];

// To map a direct file the kernel empties its cache, and waits with the mmap lock held for any page
// that is being read.
static void *hold_lock(void *unused) {
    (void)unused;
    rest(50);
    posix_fadvise(fds[CACHED], 0, PAGE, POSIX_FADV_WILLNEED);
    return map(fds[DIRECT], PROT_READ);
}

__attribute__((noinline)) static void block(void) {
    need(rest(150) == 0, "nanosleep");
}

static void obey(const char *line) {
    static const char *page;
    pthread_t thread;
    if (strcmp(line, "mount") == 0) {
        mount_own();
        fds[CACHED] = open("mount/file", O_RDONLY);
        fds[DIRECT] = open("mount/file", O_RDONLY | O_NOATIME);
        pthread_create(&thread, NULL, keep_mapping, NULL);
    } else if (strcmp(line, "page") == 0) {
        page = map(fds[CACHED], PROT_READ);
        need(access(page, F_OK) != 0, "the page holds no path");
    } else if (strcmp(line, "lock") == 0) {
        pthread_create(&thread, NULL, hold_lock, NULL);
    } else if (strcmp(line, "library") == 0) {
        page = map(fds[CACHED], PROT_READ | PROT_EXEC);
    } else if (strcmp(line, "unload") == 0) {
        munmap((void *)page, PAGE);
    } else if (strncmp(line, "map ", 4) == 0) {
        int fd = open(line + 4, O_RDONLY);
        page = map(fd, PROT_READ | PROT_EXEC);
        close(fd);
    } else if (strcmp(line, "scatter") == 0) {
        int fd = open("/proc/self/exe", O_RDONLY);
        for (int count = 0; count < 50000; count++) page = map(fd, PROT_READ | PROT_EXEC);
    } else {
        block();
    }
}

int main(int argc, char **argv) {
    struct epoll_event event = {.events = EPOLLIN};
    int loop = epoll_create1(0);
    need(argc == 2 && chdir(argv[1]) == 0, "give a folder");
    alarm(LIFETIME_S);
    epoll_ctl(loop, EPOLL_CTL_ADD, 0, &event);
    dprintf(1, "{\"pid\": %d}\n", getpid());
    for (;;) {
        char line[256] = {0};
        if (syscall(SYS_epoll_wait, loop, &event, 1, 20) < 1) continue;
        if (read(0, line, sizeof line - 1) < 1) _exit(0);
        line[strcspn(line, "\n")] = 0;
        obey(line);
        need(write(1, "{}\n", 3) == 3, "write");
    }
}
