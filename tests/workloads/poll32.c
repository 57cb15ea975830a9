/* A 32-bit x86 process that waits in poll for two minutes. It needs no 32-bit libc. */
enum { SYS32_EXIT = 1, SYS32_POLL = 168 };

void _start(void) {
    int call = SYS32_POLL;
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(0), "c"(0), "d"(120000));
    __asm__ volatile("int $0x80" : : "a"(SYS32_EXIT), "b"(0));
}
