/* A timer's signals come wherever the program is, which also calls their handler itself. */
#include "handler.h"

#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

enum { SIGNALS = 30 };

static volatile sig_atomic_t signals;
static volatile unsigned sink;

HANDLER static void on_timer(int signal)
{
    /* A timer that is set again only here cannot starve the program. */
    if (signal && ++signals < SIGNALS)
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {.tv_usec = 40}}, NULL);
}

__attribute__((noinline)) static unsigned step(unsigned n)
{
    if (n % 2)
        sink = n;
    return n % 2 ? 3 * n + 1 : n / 2;
}

int main(void)
{
    unsigned (*volatile indirect_step)(unsigned) = step;
    void (*volatile indirect_handler)(int) = on_timer;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer}, NULL);
    indirect_handler(0);
    on_timer(0);
    raise(SIGALRM);
    for (unsigned n = 27; signals < SIGNALS;)
        n = step(indirect_step(n));
    return 0;
}
