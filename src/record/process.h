/* What /proc says of processes that already run. They may end at any moment, and one that has, or that we may
 * not look at, simply has no threads or mappings. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

#include <sys/types.h>

typedef VEC(pid_t) pid_list;

struct process_mapping {
    uint64_t start, end, offset;
    const char *path; /* "//anon" if it has none, as the kernel's records say */
};

struct process_maps {
    char *text;
    VEC(struct process_mapping) code;
};

struct thread_status {
    pid_t pid, parent;
    char name[64];
};

/* Both add to the list. */
bool process_list_all(pid_list *pids, struct error *error);
bool process_list_threads(pid_t pid, pid_list *tids, struct error *error);
void pid_list_free(pid_list *pids);

/* Sorts the list, and keeps one of each. */
void pid_list_sort(pid_list *pids);

void pid_list_remove(pid_list *pids, pid_t unwanted);

bool thread_read_status(pid_t tid, struct thread_status *status);

/* One that has ended still exists until its parent waits for it. */
bool process_is_running(pid_t pid);

/* The executable mappings, by address. */
bool process_read_maps(pid_t pid, struct process_maps *maps, struct error *error);
void process_maps_free(struct process_maps *maps);
