/* What is traced: some threads wherever they run, or everything on some CPUs. */
#pragma once

#include "pmu/system.h"
#include "record/process.h"

struct scope_request {
    pid_t held; /* a process that is about to exec, and is traced from then on; or 0 */
    pid_list pids, tids;
    pid_t left_out;   /* a thread of one of the `pids`; or 0 */
    const char *cpus; /* a list, or NULL for all. Without pids or tids, it means everything on them */
    bool all_cpus;
    bool per_thread; /* a ring for each thread rather than each CPU. New threads are then not followed */
};

struct scope {
    cpu_list cpus;
    pid_list threads;   /* just -1, for whole CPUs */
    pid_list processes; /* that were named, or that own the threads; even when whole CPUs are traced */
    bool is_cpu_wide, per_thread, follows_children, starts_at_exec;
};

/* The scope must be freed even if this fails. */
bool scope_make(struct scope *scope, const struct scope_request *request, const char *root,
                struct error *error);
void scope_free(struct scope *scope);
