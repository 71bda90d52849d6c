#include "record/counting/count_session.h"

#include "base/monotonic.h"
#include "record/session.h"

/* How often to look whether watched threads have ended, or a signal has to be relayed. */
enum { POLL_NANOSECONDS = 50000000 };

static bool start_counters(const struct count_session *session, struct error *error)
{
    struct record_options options = session->options;
    AUTO(record_target_free) struct record_target chosen = {0};
    options.workload = session->child.pid;
    if (!record_target_make(&chosen, &options, error))
        return false;
    const struct counter_target target = {.threads = chosen.threads.items,
                                          .thread_count = chosen.is_cpu_wide ? 0 : chosen.threads.count,
                                          .cpus = options.cpus ? chosen.cpus : (cpu_list){0},
                                          .starts_at_exec = chosen.starts_at_exec};
    return counters_start(session->metrics->counters, &target, error);
}

static sigset_t watched_signals(void)
{
    sigset_t watched = child_relayed_signals();
    sigaddset(&watched, SIGCHLD);
    return watched;
}

bool count_session_start(struct count_session *session, struct error *error)
{
    struct child *child = &session->child;
    if (session->options.command[0] && !child_hold(child, session->options.command, error))
        return false;
    /* These changes come after the fork, so that the program does not inherit them. */
    sigset_t watched = watched_signals();
    sigprocmask(SIG_BLOCK, &watched, NULL);
    session->old_file_limit = allow_many_open_files();
    bool ok = start_counters(session, error);
    session->start = monotonic_ns();
    if (ok && (!child->pid || child_release(child, error)))
        return true;
    child_cancel(child);
    return false;
}

/* A process runs on after its first thread has ended, so each thread is looked at. */
static bool is_any_running(const struct record_options *options)
{
    AUTO_FREE pid_list threads = {0};
    struct error ignored;
    VEC_EACH (pid, &options->pids)
        if (process_is_running(*pid) || !process_list_tasks(*pid, &threads, &ignored))
            return true;
    VEC_EACH (tid, &threads)
        if (process_is_running(*tid))
            return true;
    VEC_EACH (tid, &options->tids)
        if (process_is_running(*tid))
            return true;
    return false;
}

/* Sleeps until the program ends or the time is up. Ctrl-C and the like are left pending for child_poll, which
 * relays them. With no program, they end the count. */
static void wait_for_change(struct count_session *session, uint64_t nanoseconds)
{
    sigset_t ending, relayed = child_relayed_signals(), pending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGCHLD);
    bool has_program = session->child.pid;
    int taken = sigtimedwait(has_program ? &ending : &relayed, NULL,
                             &(struct timespec){.tv_nsec = (long)nanoseconds});
    sigpending(&pending);
    sigandset(&pending, &pending, &relayed);
    session->was_interrupted |= has_program ? !sigisemptyset(&pending) : taken > 0;
    if (has_program)
        session->is_over = child_poll(&session->child);
    else
        session->is_over = session->was_interrupted ||
                           (record_attaches(&session->options) && !is_any_running(&session->options));
}

/* Puts the process back as it was, since the program of a further run would inherit its settings. */
static bool finish(struct count_session *session, struct error *error)
{
    bool ok = counters_stop(session->metrics->counters, error);
    setrlimit(RLIMIT_NOFILE, &session->old_file_limit);
    if (session->child.pid)
        child_wait(&session->child);
    return ok;
}

bool count_session_read(struct count_session *session, struct error *error)
{
    /* Readings are due at multiples of the interval, so that a late one does not delay the rest. */
    uint64_t due = session->interval ? round_up(session->passed + 1, session->interval) : UINT64_MAX;
    uint64_t passed = monotonic_ns() - session->start;
    do {
        wait_for_change(session, MIN(due - MIN(passed, due), POLL_NANOSECONDS));
        passed = monotonic_ns() - session->start;
    } while (!session->is_over && passed < due);
    session->metrics->seconds = (double)(passed - session->passed) / 1e9;
    session->passed = passed;
    if ((session->is_over ? finish(session, error) : counters_read(session->metrics->counters, error)) &&
        metric_counters_evaluate(session->metrics, error))
        return true;
    child_cancel(&session->child);
    return false;
}
