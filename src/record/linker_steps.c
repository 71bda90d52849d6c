#include "record/linker_steps.h"

#include "base/file.h"

#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

enum { SYSTEM_CALL_STOP = SIGTRAP | 0x80 };

/* Returns the stop's status, or 0 once the program has ended, which is left for child_poll to collect. */
static int next_stop(pid_t pid)
{
    siginfo_t change = {0};
    int status = 0;
    if (waitid(P_PID, (id_t)pid, &change, WEXITED | WSTOPPED | WNOWAIT) != 0 ||
        change.si_code != CLD_TRAPPED || waitpid(pid, &status, 0) != pid)
        return 0;
    return status;
}

/* /proc/PID/syscall ends with the address that the thread is at. */
static bool is_in_linker(pid_t pid)
{
    AUTO(process_maps_free) struct process_maps maps = {0};
    struct error ignored;
    char name[32];
    snprintf(name, sizeof name, "%d/syscall", pid);
    AUTO_FREE char *call = system_read("/proc", name);
    const char *last = call ? strrchr(call, ' ') : NULL;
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

bool release_with_trigger(struct child *child, const char *path, struct recorder *recorder,
                          struct error *error)
{
    if (ptrace(PTRACE_SEIZE, child->pid, 0L, (long)(PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD)) != 0) {
        error_set_errno(error,
                        "--trigger needs ptrace while the program starts; start it yourself and use -p");
        child_cancel(child);
        return false;
    }
    if (!child_release(child, path, error))
        return false;
    for (int status; (status = next_stop(child->pid));) {
        bool is_armed, is_signal = status >> 16 == 0 && WSTOPSIG(status) != SYSTEM_CALL_STOP;
        if (!recorder_arm_trigger(recorder, &is_armed, error)) {
            kill(child->pid, SIGKILL);
            child_wait(child);
            return false;
        }
        bool is_done = is_armed || !is_in_linker(child->pid);
        ptrace(is_done ? PTRACE_DETACH : PTRACE_SYSCALL, child->pid, 0L,
               is_signal ? (long)WSTOPSIG(status) : 0L);
        if (is_done)
            break;
    }
    return true;
}
