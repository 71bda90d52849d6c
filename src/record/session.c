#include "record/session.h"

#include "base/monotonic.h"
#include "record/target.h"

#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SYSTEM_CALL_STOP = SIGTRAP | 0x80 };

struct rlimit allow_many_open_files(void)
{
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return files;
}

/* Returns the wait status of the next ptrace stop, or 0 if the program has ended. Its exit status is left for
 * child_poll to collect. */
static int next_stop(pid_t pid)
{
    siginfo_t change = {0};
    int status = 0;
    if (waitid(P_PID, (id_t)pid, &change, WEXITED | WSTOPPED | WNOWAIT) != 0 ||
        change.si_code != CLD_TRAPPED || waitpid(pid, &status, 0) != pid)
        return 0;
    return status;
}

/* The last field of /proc/PID/syscall is the program counter of a stopped thread. */
static bool is_in_dynamic_linker(pid_t pid)
{
    AUTO(process_maps_free) struct process_maps maps = {0};
    AUTO_FREE char *call = process_read_file(pid, "syscall");
    const char *last = call ? strrchr(call, ' ') : NULL;
    struct error ignored;
    if (!last || !process_read_maps(pid, &maps, &ignored))
        return false;
    uint64_t address = strtoull(last, NULL, 16);
    VEC_EACH (mapping, &maps.code) {
        const char *file = path_file_name(mapping->path);
        if (address >= mapping->start && address < mapping->end)
            return strncmp(file, "ld-", 3) == 0 || strncmp(file, "linker", 6) == 0;
    }
    return false;
}

/* The trigger's breakpoint must be set after the function's file is mapped, and before the function runs. So
 * ptrace stops the program at its exec and at each system call of its dynamic linker, until the trigger is
 * armed or the linker has finished. If this fails, the program is gone. */
static bool release_and_arm_trigger(struct child *child, struct recorder *recorder, struct error *error)
{
    if (ptrace(PTRACE_SEIZE, child->pid, 0L, (long)(PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD)) != 0)
        return FAIL_ERRNO(error,
                          "--trigger needs ptrace while the program starts; start it yourself and use -p");
    if (!child_release(child, error))
        return false;
    bool is_done = false;
    for (int status; !is_done && (status = next_stop(child->pid));) {
        bool is_armed, is_signal = status >> 16 == 0 && WSTOPSIG(status) != SYSTEM_CALL_STOP;
        if (!recorder_arm_trigger(recorder, &is_armed, error))
            return false;
        is_done = is_armed || !is_in_dynamic_linker(child->pid);
        ptrace(is_done ? PTRACE_DETACH : PTRACE_SYSCALL, child->pid, 0L,
               is_signal ? (long)WSTOPSIG(status) : 0L);
    }
    return true;
}

static bool open_and_release(struct session *session, struct error *error)
{
    struct record_options options = session->options;
    struct child *child = &session->child;
    bool traces_child = child->pid && !record_attaches(&options);
    const struct counter_target counted = {&child->pid, !options.all_cpus, .starts_at_exec = true};
    options.workload = child->pid;
    options.executable = traces_child ? child->path : NULL;
    if (!(session->recorder = recorder_open(&options, error)) ||
        !counters_start(session->counters, &counted, error) || !recorder_start(session->recorder, error))
        return false;
    if (options.trigger && traces_child)
        return release_and_arm_trigger(child, session->recorder, error);
    return !child->pid || child_release(child, error);
}

bool session_start(struct session *session, struct error *error)
{
    if (session->options.command[0] && !child_hold(&session->child, session->options.command, error))
        return false;
    /* These changes come after the fork, so that the program does not inherit them. */
    allow_many_open_files();
    sigset_t watched = child_relayed_signals();
    sigaddset(&watched, SIGUSR2);
    sigaddset(&watched, SIGCHLD);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    session->signals = signalfd(-1, &watched, SFD_CLOEXEC);
    if (session->signals < 0 ? FAIL_ERRNO(error, "cannot wait for signals")
                             : open_and_release(session, error))
        return true;
    child_cancel(&session->child);
    if (session->recorder)
        recorder_abandon(session->recorder);
    if (session->signals >= 0)
        close(session->signals);
    return false;
}

/* Consumes a blocked signal, and returns whether it was pending. */
static bool take_signal(int number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    return sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0;
}

/* With a program, Ctrl-C and the like go to the program, and its end stops the recording. */
static bool must_stop(struct session *session)
{
    sigset_t relayed = child_relayed_signals();
    take_signal(SIGCHLD);
    return session->child.pid ? child_poll(&session->child)
                              : sigtimedwait(&relayed, NULL, &(struct timespec){0}) > 0;
}

/* The events hang up while the program is still exiting, so its status may take a moment more. But if it
 * runs on untraced, as it does after an exec of a set-user-ID program, the file must not wait for it. */
static bool save_ending(struct session *session, bool has_threads, struct error *error)
{
    enum { MAX_PAUSES = 200, PAUSE_MICROSECONDS = 5000 };
    struct child *child = &session->child;
    if (!child->pid || record_attaches(&session->options))
        return true;
    for (int pauses = 0; !child_poll(child) && !has_threads && pauses < MAX_PAUSES; pauses++)
        usleep(PAUSE_MICROSECONDS);
    return !child->has_ended || recorder_add_ending(session->recorder, child_ending(child), error);
}

bool session_record(struct session *session, struct record_result *result, struct error *error)
{
    struct recorder *recorder = session->recorder;
    struct error later;
    uint64_t start = monotonic_ns(), passed = 0;
    bool ok = true, has_threads = true;
    while (ok && passed < session->duration && !must_stop(session) && has_threads) {
        has_threads = recorder_wait(recorder, session->signals, session->duration - passed);
        bool wants_snapshot = take_signal(SIGUSR2) && session->options.is_snapshot;
        ok = (!wants_snapshot || recorder_snapshot(recorder, error)) && recorder_drain(recorder, error);
        passed = monotonic_ns() - start;
    }
    close(session->signals);
    ok = ok && save_ending(session, has_threads, error);
    return recorder_close(recorder, result, ok ? error : &later) && ok;
}

/* With -p or -t, the program is not traced and only sets how long to record, as in `-p 42 sleep 1`. If the
 * recording ended first, the program is terminated and its status does not count. */
void session_wait(struct session *session)
{
    struct child *child = &session->child;
    if (!child->pid)
        return;
    bool is_timer = record_attaches(&session->options) && !child_poll(child);
    if (is_timer)
        kill(child->pid, SIGTERM);
    sigaddset(&child->old_mask, SIGUSR2); /* a late request for a snapshot must not kill this process */
    child_wait(child);
    if (is_timer)
        child->status = child->signal = 0;
}
