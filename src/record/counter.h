/* Counts one event for a program and its children, or for the whole machine.
 *
 * When there are more events than counters, the kernel takes turns, and a count is scaled up to the whole
 * time. Where clusters differ, a part must be scaled only to the time spent on its own cluster, which the
 * kernel does not report; so that is measured, by an event that never has to wait its turn. */
#pragma once

#include "pmu/encoding.h"

struct counter_reading {
    uint64_t raw;
    uint64_t time_wanted, time_counted; /* nanoseconds */
};

/* The raw count, scaled to the time wanted. */
static inline uint64_t counter_estimate(const struct counter_reading *reading)
{
    return reading->time_counted && reading->time_counted < reading->time_wanted
               ? scale(reading->raw, reading->time_wanted, reading->time_counted)
               : reading->raw;
}

struct counter_tap {
    int descriptor;
    int clock; /* a descriptor, or -1 */
    size_t part;
    bool needs_enabling;
};

struct counter {
    struct event_encoding encoding;
    VEC(struct counter_tap) taps;
    bool is_user_only;   /* because the kernel allowed no more */
    bool is_unsupported; /* why it could not be opened */
};

/* Opens the encoding for a process that has yet to exec, and starts then; or with pid -1, for all CPUs. */
bool counter_open(struct counter *counter, const char *root, pid_t pid, struct error *error);

/* Starts what does not wait for an exec. */
void counter_start(const struct counter *counter);
void counter_stop(const struct counter *counter);

bool counter_read(const struct counter *counter, size_t part, struct counter_reading *reading,
                  struct error *error);
void counter_close(struct counter *counter);
