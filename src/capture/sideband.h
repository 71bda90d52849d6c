/* What the kernel said beside the trace: which thread ran when, and which code it had mapped.
 *
 * Events are collected in any order and replayed by time. A process gets a new address space only when code
 * is replaced, by exec or by a mapping over other code. A mapping at a free address joins the current space,
 * as nothing can have run there before. A capture without times uses the order of its records for time. */
#pragma once

#include "code/space.h"

enum sideband_kind {
    SIDEBAND_MAP,
    SIDEBAND_KERNEL_MAP,
    SIDEBAND_NAME,
    SIDEBAND_EXEC,
    SIDEBAND_FORK,
    SIDEBAND_SWITCH
};

struct sideband_event {
    uint64_t time, order;
    enum sideband_kind kind;
    int32_t pid, tid;
    union {
        struct mapping mapping;
        const char *name; /* not owned */
        int32_t parent_tid;
        int32_t cpu; /* on which the thread runs from now on */
    };
};

struct epoch {
    uint64_t from;
    struct space *space;
};

struct process {
    VEC(struct epoch) epochs;
};

/* A thread, for as long as it keeps its name. */
struct task {
    uint64_t from;
    int32_t pid, tid;
    uint32_t thread; /* the same through renaming, and different where an id was used again */
    const char *name;
    struct process *process;
};

struct task_history {
    VEC(struct task) tasks;
};

struct cpu_switch {
    uint64_t time;
    int32_t tid;
};

struct cpu_history {
    VEC(struct cpu_switch) switches;
};

struct sideband {
    VEC(struct sideband_event) events;
    struct space kernel;
    VEC(struct process *) processes;
    VEC(struct task_history) tids;
    VEC(struct cpu_history) cpus;
    struct map tid_numbers, cpu_numbers; /* places in those two, from 1 */
    uint32_t thread_count;
    bool replaces_code;   /* the space of some thread id depends on the time */
    bool has_trace_clock; /* its times can be compared with those in the trace */
};

/* The answer for one time, which also holds from `from` until before `until`. */
struct whereabouts {
    const struct task *task; /* NULL if nothing is known of the thread */
    const struct space *space;
    uint64_t from, until;
    int64_t tid; /* or -1 */
};

bool sideband_add(struct sideband *sideband, struct sideband_event event, struct error *error);

/* Replays the events. Then lays `overlay`, the code that the user gave, over every space. */
bool sideband_finish(struct sideband *sideband, const struct space *overlay, struct error *error);
void sideband_free(struct sideband *sideband);

/* Finds a thread by its id or, if that is -1, by the CPU that it ran on. */
struct whereabouts sideband_locate(const struct sideband *sideband, int32_t tid, int32_t cpu, uint64_t time);
