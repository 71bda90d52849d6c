/* Keeps fast timers from starving the program.
 *
 * Each signal makes QEMU stop for the reader many times, which can take longer than a timer's period. The
 * next signal is then overdue as soon as the last is unblocked, and nothing but handlers would ever run. So
 * after a few such signals the thread gets a respite, in which those of timers are kept blocked. To the
 * program, they merely come late. */
#include "emulate/log/log.h"

#include "base/monotonic.h"

#include <signal.h>
#include <sys/timerfd.h>

enum {
    MOST_OVERDUE_SIGNALS = 3,
    QUIET_NS = 100000000, /* after so long without one, they are counted afresh */
    /* A respite lasts for so many blocks. But the thread may be waiting for the very signal, so it ends in
     * time too. */
    RESPITE_BLOCKS = 200,
    LONGEST_RESPITE_NS = 10000000,
    CHECK_PERIOD_NS = 1000000,
};

static bool comes_from_timer(const struct logged_thread *thread, int signal)
{
    siginfo_t info;
    bool is_of_interval_timer = signal == SIGALRM || signal == SIGVTALRM || signal == SIGPROF;
    return ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &info) == 0 &&
           (info.si_code == SI_TIMER || (info.si_code == SI_KERNEL && is_of_interval_timer));
}

static void set_mask(const struct logged_thread *thread, uint64_t mask)
{
    ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof mask, &mask);
}

static void check_soon(const struct log_reader *reader)
{
    timerfd_settime(reader->respite_timer, 0, &(struct itimerspec){.it_value.tv_nsec = CHECK_PERIOD_NS},
                    NULL);
}

static void count_overdue_signal(struct log_reader *reader, struct logged_thread *thread)
{
    struct respite *respite = &thread->respite;
    uint64_t now = monotonic_ns();
    respite->overdue_count = now - respite->overdue_time < QUIET_NS ? respite->overdue_count + 1 : 1;
    respite->overdue_time = now;
    if (respite->overdue_count <= MOST_OVERDUE_SIGNALS)
        return;
    respite->is_on = true;
    respite->overdue_count = respite->blocks_run = 0;
    if (!reader->resting.count)
        check_soon(reader);
    require_memory(VEC_PUSH(&reader->resting, thread->tid));
}

/* The kernel makes a signal pending again if it finds it blocked when the thread goes on. */
void respite_consider_signal(struct log_reader *reader, struct logged_thread *thread, int signal)
{
    struct respite *respite = &thread->respite;
    bool is_of_timer = comes_from_timer(thread, signal);
    if (is_of_timer && !respite->is_on && thread->is_watched && thread->latest_call == SYS_rt_sigprocmask)
        count_overdue_signal(reader, thread);
    if (!is_of_timer || !respite->is_on) {
        respite_restore_mask(thread);
    } else if (respite->blocked ||
               ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof respite->own_mask, &respite->own_mask) == 0) {
        respite->blocked |= BIT(signal - 1);
        set_mask(thread, respite->own_mask | respite->blocked);
    }
}

void respite_restore_mask(struct logged_thread *thread)
{
    if (thread->respite.blocked)
        set_mask(thread, thread->respite.own_mask);
    thread->respite.blocked = 0;
}

/* Returns whether the respite is over. A mask can be restored only in a thread that is stopped. */
static bool try_to_end(struct logged_thread *thread)
{
    struct respite *respite = &thread->respite;
    if (respite->blocks_run < RESPITE_BLOCKS && monotonic_ns() - respite->overdue_time < LONGEST_RESPITE_NS)
        return false;
    respite->is_on = false;
    if (respite->blocked)
        ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    return true;
}

void respites_check(struct log_reader *reader)
{
    uint64_t expiries;
    size_t kept = 0;
    if (!reader->resting.count || read(reader->respite_timer, &expiries, sizeof expiries) <= 0)
        return;
    VEC_EACH (tid, &reader->resting) {
        struct logged_thread *thread = reader_thread(reader, *tid);
        if (thread && !try_to_end(thread))
            reader->resting.items[kept++] = *tid;
    }
    reader->resting.count = kept;
    if (kept)
        check_soon(reader);
}
