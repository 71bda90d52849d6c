/* Makes per-CPU captures without trace hardware. It takes what single threads ran, from their captures, and
 * plays it again on a machine whose processes fork, exec, map code as they reach it, and share several CPUs.
 */
#pragma once

#include "capture/capture.h"
#include "flow/encoder.h"

/* Instructions that ran in a row. */
struct strip {
    uint64_t start, last, end;
    struct insn insn; /* the last one */
    uint32_t count;
    struct mapping mapping;
};

/* The first thread of a capture. */
struct flow {
    struct capture *capture;
    const char *name;
    enum isa isa;
    VEC(struct strip) strips;
    VEC(uint32_t) order;
};

bool flow_load(struct flow *flow, const char *path, struct error *error);
void flow_free(struct flow *flow);

/* A part of a flow. A thread execs between its acts. */
struct act {
    const struct flow *flow;
    size_t at, end;
};

/* Each is forked from the one before it, and execs at once unless it can go on with the same code. */
struct thread {
    int32_t pid, tid;
    uint64_t shift; /* of its position-independent code */
    VEC(struct act) acts;

    size_t act;
    struct space space;
    bool must_exec, has_forked;
    uint64_t visited_cpus;
};

struct plan {
    const char *output, *event;
    VEC(int32_t) cpus;
    uint64_t slice;     /* instructions between switches */
    bool follows_tasks; /* as `perf record PROGRAM` does; otherwise as `perf record -a` */
    VEC(struct thread) threads;
};

bool machine_play(struct plan *plan, struct error *error);
