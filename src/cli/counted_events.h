/* The PMU events that `count` counts while a program runs, and `record` beside a trace. */
#pragma once

#include "cli/options.h"
#include "record/counter.h"

struct counted_event {
    char *spec;
    struct counter counter;
    VEC(struct counter_reading) readings; /* by part, once stopped; none if it is not supported */
};

/* Zeroed but for the catalog's options, it is empty. It must be freed even after a failure. */
struct counted_events {
    struct event_catalog catalog;
    VEC(struct counted_event) all;
};

/* Encodes the events of some lists. If `trace` is given, an event that is a trace goes there, to be freed. */
bool counted_events_parse(struct counted_events *events, const word_list *lists, char **trace,
                          struct error *error);
void counted_events_free(struct counted_events *events);

/* For a held process, or with -1 for all CPUs. With `may_lack_some`, an unsupported event is no failure. */
bool counted_events_start(struct counted_events *events, pid_t pid, bool may_lack_some, struct error *error);
bool counted_events_stop(struct counted_events *events, struct error *error);

/* The sum of some readings, and the count that they stand for. */
struct figure {
    uint64_t count;
    struct counter_reading sum;
};

struct figure figure_of(const struct counter_reading *readings, size_t count);
