/* The kernel's side of a recording. A tap is a ring, for one CPU or one thread. An event has a descriptor for
 * each thread on each CPU, and all those of a CPU (or of a thread) write into its tap. */
#pragma once

#include "record/ring.h"
#include "record/scope.h"
#include "record/setup.h"

struct tap {
    struct ring ring;
    int cpu; /* -1 for a thread's */
    pid_t tid;
    int descriptor; /* that the ring is mapped from */
    enum {
        STALL_NONE,
        STALL_POSSIBLE,
        STALL_ANNOUNCED
    } stall;               /* whether tracing has stopped for lack of room */
    uint64_t stretch_time; /* of the last record of trace */
    uint64_t retry_time;   /* of a stalled tap that gave nothing */
};

struct tap_link {
    int descriptor;
    size_t tap;
    bool has_hung_up; /* its thread has ended, with all that it started */
};

struct tap_event {
    union event_attr attr;
    VEC(struct tap_link) links;
    VEC(uint64_t) ids;
};

struct taps_request {
    const char *root;
    const struct trace_setup *setup;
    const struct scope *scope;
    const char *filter;                /* as the kernel spells it; may be empty */
    uint64_t records_size, trace_size; /* in bytes; 0 for the most that is allowed, up to the usual */
    bool is_snapshot;
    struct buffer *warnings;
};

struct taps {
    VEC(struct tap) all; /* those with trace come first */
    bool per_thread;
    struct tap_event holders; /* of the taps without trace */
    struct tap_event trace;
    struct tap_event tracking; /* names, mappings, forks and exits */

    /* These watch whole CPUs whatever is traced, so they are left out where that is not allowed. */
    struct tap_event switches;
    struct tap_event patches; /* to the kernel's code */
};

/* Opens the events, switched off. The taps must be closed even if this fails. */
bool taps_open(struct taps *taps, const struct taps_request *request, struct error *error);
void taps_close(struct taps *taps);

/* An attr whose records have the same layout as the trace's. */
union event_attr taps_attr_beside(const struct taps *taps, uint32_t type, uint64_t config);

/* Opens an event for a thread (or -1) on every tap that it can reach, or returns false with errno set. */
bool taps_join(const struct taps *taps, struct tap_event *event, pid_t tid);

/* Tries every descriptor, and returns false with errno set if any fails. */
bool tap_event_switch(const struct tap_event *event, bool on);
void tap_event_close(struct tap_event *event);

/* Has the trace go on after its ring was full. */
void taps_restart(const struct taps *taps, size_t tap);
