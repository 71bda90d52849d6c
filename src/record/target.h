/* The target of a recording is, as in perf, what gets traced: some threads wherever they run, or everything
 * on some CPUs. This module works it out from the options, and reads what /proc says of the processes in it.
 *
 * A process may end at any moment. One that has ended, or that we may not inspect, is not an error for the
 * process_ functions: it just has no threads or mappings. */
#pragma once

#include "pmu/system.h"
#include "record/proc_maps.h"
#include "record/recording.h"

struct record_target {
    cpu_list cpus;
    pid_list threads;   /* the pid arguments of perf_event_open, so just -1 for whole CPUs */
    pid_list processes; /* that were named or own a named thread, even when whole CPUs are traced */
    bool is_cpu_wide, per_thread, follows_children, starts_at_exec;
};

/* The target must be freed even if this fails. */
bool record_target_make(struct record_target *target, const struct record_options *options,
                        struct error *error);
void record_target_free(struct record_target *target);

/* Drops the CPUs on which none of the threads may run at present. Returns whether it dropped any. */
bool record_target_narrow_cpus(struct record_target *target);

enum { ALL_PROCESSES = -1 };

/* Appends the ids of a process's threads or, for ALL_PROCESSES, the id of every process. */
bool process_list_tasks(pid_t pid, pid_list *ids, struct error *error);

/* Returns the text of /proc/PID/FILE, which the caller frees, or NULL. */
char *process_read_file(pid_t pid, const char *file);

/* Returns the number after a label, such as "\nTgid:", in a thread's status file; 0 if the thread is gone. */
pid_t process_status_number(pid_t tid, const char *label);

/* A zombie still has its folder in /proc, but does not count as running. */
bool process_is_running(pid_t pid);
bool thread_is_asleep(pid_t tid);

struct process_maps {
    char *text;
    VEC(struct process_mapping) code; /* the executable mappings, in order of address */
};

bool process_read_maps(pid_t pid, struct process_maps *maps, struct error *error);
void process_maps_free(struct process_maps *maps);

/* Adds ids as the user gave them. Fails at a number that no process or thread can have. */
bool pid_list_add(pid_list *ids, const uint64_t *numbers, size_t count, struct error *error);
