/* Counts PMU events for some threads and their children, or for whole CPUs, as `perf stat` does.
 *
 * With more events than hardware counters, the kernel multiplexes them: each gets a counter for only part of
 * the time, and its count is scaled up to the whole. The events of a *group* always get theirs together, so
 * their counts can be compared exactly.
 *
 * On a machine with several kinds of core, an event has one part for each cluster (pmu/encoding.h), and a
 * part must be scaled only to the time that the program spent on that cluster. The kernel does not report
 * that time. So it is measured with a *clock*: a dummy event on the same CPU, which needs no counter and
 * therefore always runs. */
#pragma once

#include "pmu/encoding.h"

struct counter_reading {
    uint64_t count, raw;                /* scaled to the time wanted, and as it was counted */
    uint64_t time_wanted, time_counted; /* in nanoseconds; the second is never the greater */
};

/* What a perf event's descriptor gives when it is read. */
struct kernel_reading {
    uint64_t value, time_enabled, time_running;
};

struct counter_clock {
    int event;
    bool is_open;
    struct kernel_reading reading;
};

struct counter_descriptor {
    int event;
    struct counter_clock *clock; /* or NULL */
    size_t part;
    bool is_leader;      /* the first of its group, which starts and stops the others */
    bool needs_enabling; /* it is not started by the program's exec */
};

struct counter {
    char *spec;
    struct event_encoding encoding;
    bool joins_previous; /* it is in one group with the counter before it */
    bool is_for_metrics; /* the user did not name it */
    VEC(struct counter_descriptor) descriptors;
    bool is_user_only;                    /* because the kernel allowed no more */
    bool is_unsupported;                  /* it then has no readings */
    VEC(struct counter_reading) so_far;   /* for each part, from the start until the last reading */
    VEC(struct counter_reading) readings; /* for each part, between the last two readings */
    struct counter_reading total;         /* of those */
};

/* Start with it zeroed, apart from the catalog's options. It must be freed even after a failure. */
struct counters {
    struct event_catalog catalog;
    VEC(struct counter) all;
    VEC(struct counter_clock) clocks; /* for each thread and CPU */
    bool may_be_unsupported;          /* an event that this machine lacks is then not a failure */
    bool has_catalog;
};

/* What to count. Whatever a thread starts is counted too. */
struct counter_target {
    const pid_t *threads;
    size_t thread_count; /* 0 for everything that runs */
    cpu_list cpus;       /* empty for all; borrowed */
    bool starts_at_exec; /* rather than at once */
};

/* Opens the catalog, unless it is open. */
bool counters_open_catalog(struct counters *counters, struct error *error);

/* Adds the events in some comma-separated lists, in which {a,b} is a group. If `trace` is not NULL, an event
 * that is a trace is put there instead, and the caller frees it. */
bool counters_parse(struct counters *counters, const char *const *lists, size_t list_count, char **trace,
                    struct error *error);
void counters_free(struct counters *counters);

/* Starts counting from zero, even if they have counted before. */
bool counters_start(struct counters *counters, const struct counter_target *target, struct error *error);

/* Fills in the readings with what was counted since the last call, or since the start. */
bool counters_read(struct counters *counters, struct error *error);

/* Stops counting, reads the counters and closes them. */
bool counters_stop(struct counters *counters, struct error *error);

/* Works out the scaled count of each part, and the total. */
void counter_add_up(struct counter *counter);

static inline bool reading_is_missing(const struct counter_reading *reading)
{
    return reading->time_wanted && !reading->time_counted;
}

static inline bool reading_is_scaled(const struct counter_reading *reading)
{
    return reading->time_counted && reading->time_counted < reading->time_wanted;
}
