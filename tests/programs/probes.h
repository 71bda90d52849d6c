/* The fixed part of the programs that e2e/random_calls.py writes. Each probe prints what backtrace() sees. */
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <ucontext.h>

#define FUNCTION extern "C" __attribute__((noipa))

#ifdef __x86_64__ /* QEMU 7 enters a handler with a misaligned stack */
#define HANDLER FUNCTION __attribute__((force_align_arg_pointer))
#else
#define HANDLER FUNCTION
#endif

struct Target {
    sigjmp_buf buffer;
    Target *outer;
};

typedef int Function(int depth, Target *target);

static unsigned random_state = SEED;
static int probes_left = PROBES;
static bool is_in_handler;

FUNCTION unsigned pick(unsigned limit)
{
    random_state = random_state * 1103515245 + 12345;
    return (random_state >> 16) % limit;
}

FUNCTION void probe() noexcept
{
    void *addresses[200];
    if (probes_left-- <= 0)
        return;
    for (int i = 0, count = backtrace(addresses, 200); i < count; i++)
        printf("%lx ", (unsigned long)addresses[i]);
    puts("");
}

struct Guard {
    __attribute__((always_inline)) ~Guard()
    {
        probe();
    }
};

static inline bool goes_on(int depth)
{
    return depth < 9 && probes_left > 0;
}

static struct {
    Function *function;
    int depth;
    Target *target;
} pending;
static volatile bool has_signal;

HANDLER void handler(int)
{
    bool was_in_handler = is_in_handler;
    is_in_handler = true;
    try {
        pending.function(pending.depth, pending.target);
    } catch (...) {
    }
    is_in_handler = was_in_handler;
    has_signal = true;
}

FUNCTION void fault(volatile int *nowhere)
{
    *nowhere = 1;
}

HANDLER void on_fault(int)
{
    probe();
    siglongjmp(pending.target->buffer, 1);
}

/* The emulator knows exactly where a timer struck only if its handler returns, so that does nothing else. */
FUNCTION int leaf(int, Target *)
{
    probe();
    return 0;
}

FUNCTION void spin()
{
    asm volatile("");
}

FUNCTION void wait_for_timer()
{
    const itimerval soon = {{0, 0}, {0, 100}};
    has_signal = false;
    setitimer(ITIMER_REAL, &soon, NULL);
    while (!has_signal)
        spin();
}

FUNCTION int compare(const void *, const void *)
{
    probe();
    return 0;
}

enum { COROUTINES = 4 };
static ucontext_t contexts[COROUTINES];
static bool has_ended[COROUTINES];
static unsigned current;

FUNCTION void yield()
{
    unsigned next = pick(COROUTINES), self = current;
    if (next == self || has_ended[next] || is_in_handler)
        return;
    current = next;
    swapcontext(&contexts[self], &contexts[next]);
    current = self;
}

FUNCTION void work(Function *function, int rounds)
{
    while (probes_left > 0 && rounds--) {
        try {
            function(0, NULL);
        } catch (...) {
        }
        probe();
    }
}

extern Function *const functions[];

FUNCTION void coroutine(int number)
{
    work(functions[number], 3 * number);
    has_ended[number] = true;
}

int main()
{
    static char stacks[COROUTINES][1 << 18];
    struct sigaction action = {};
    action.sa_flags = SA_NODEFER;
    action.sa_handler = handler;
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGALRM, &action, NULL);
    action.sa_handler = on_fault;
    sigaction(SIGSEGV, &action, NULL);
    for (int i = 1; i < COROUTINES; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        contexts[i].uc_link = &contexts[0];
        makecontext(&contexts[i], (void (*)())coroutine, 1, i);
    }
    work(functions[0], -1);
    fflush(stdout);
    _Exit(0);
}
