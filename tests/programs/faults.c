/* A load in the middle of a block faults. The argument says what then: "retry" makes the page readable and
 * returns to it, "escape" jumps out of the handler, and anything else lets the program die. */
#include "handler.h"

#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE_SIZE = 4096, ROUNDS = 3 };

static void *page;
static sigjmp_buf escape;
static int escapes;
static volatile int sink;

#if defined(__aarch64__) || defined(__arm__)
#define LOAD "ldr %0, [%1]"
#else
#define LOAD "mov (%1), %0"
#endif

__attribute__((noinline)) static long load(void)
{
    long value;
    __asm__ volatile("nop\n nop\n faulting_load: " LOAD "\n nop" : "=r"(value) : "r"(page) : "memory");
    return value;
}

HANDLER static void on_fault(int signal)
{
    sink = signal;
    if (escapes)
        siglongjmp(escape, 1);
    mprotect(page, PAGE_SIZE, PROT_READ);
}

int main(int argc, char **argv)
{
    escapes = argc > 1 && strcmp(argv[1], "escape") == 0;
    if (escapes || (argc > 1 && strcmp(argv[1], "retry") == 0))
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
    page = mmap(NULL, PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (volatile int round = 0; round < ROUNDS; round++) {
        mprotect(page, PAGE_SIZE, PROT_NONE);
        if (!sigsetjmp(escape, 1))
            sink = (int)load();
    }
    return 0;
}
