/* Works and then waits while two timers fire as fast as they can. It ends only if it gets turns between the
 * signals, and if they keep coming. */
#include "handler.h"

#include <signal.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile int ticks, work;

HANDLER static void on_timer(int signal)
{
    (void)signal;
    ticks++;
}

int main(void)
{
    timer_t timer;
    signal(SIGALRM, on_timer);
    signal(SIGUSR1, on_timer);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 10000}, {0, 10000}}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10}, {0, 10}}, NULL);
    while (work < 5000)
        work++;
    for (int until = ticks + 30; ticks < until;)
        pause();
    _exit(0);
}
