// An epoll loop in C++ that is stuck in a callback from its first event on. With `fork`, the loop is
// healthy, and a child that never runs it holds its fd.
#include <sys/epoll.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <thread>

namespace shop {
struct Cart {
    __attribute__((noinline)) static void total() {
        dprintf(STDOUT_FILENO, "{\"pid\": %d}\n", getpid());
        std::this_thread::sleep_for(std::chrono::seconds(120));
        _exit(0);
    }
};
}  // namespace shop

int main(int argc, char **) {
    int epoll = epoll_create1(0);
    epoll_event event{};
    event.events = argc > 1 ? EPOLLIN : EPOLLOUT;
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, STDOUT_FILENO, &event) != 0) return 1;
    if (argc > 1 && fork() == 0) shop::Cart::total();
    if (epoll_wait(epoll, &event, 1, 120000) > 0) shop::Cart::total();
}
