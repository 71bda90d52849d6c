/* The code of a process, or of the kernel, over time. A new epoch, with a new address space, begins only when
 * code is replaced. A mapping at a free address joins the current space, as nothing can have run there
 * before. A large space is not copied for each change: the changes form a small space that lies on it. */
#pragma once

#include "code/space.h"

struct epoch {
    uint64_t from;
    struct space *space;
};

struct process {
    VEC(struct epoch) epochs;
};

/* These fail only for want of memory. A new epoch starts as a copy of `origin`, or empty. */
bool process_add_epoch(struct process *process, uint64_t from, const struct space *origin);

/* `replaced` gets an image whose code the mapping hides, or NULL. */
bool process_map(struct process *process, uint64_t time, struct mapping mapping,
                 const struct image **replaced);

void process_free(struct process *process);

static inline struct space *process_latest_space(const struct process *process)
{
    return VEC_LAST(&process->epochs)->space;
}
