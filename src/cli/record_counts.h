/* The events of `record -e` that are no trace. They are counted while it is recorded. */
#pragma once

#include "cli/options.h"
#include "record/counter.h"

struct side_count {
    char *spec;
    struct counter counter;
};

struct record_events {
    char *trace; /* NULL if none was named */
    VEC(struct side_count) counts;
    struct event_catalog catalog;
};

/* Sorts the events of some lists into a zeroed struct, which must be freed even if this fails. */
bool record_events_parse(struct record_events *events, const word_list *lists, struct error *error);
void record_events_free(struct record_events *events);

/* For a held process, or with -1 for all CPUs. */
bool record_counts_start(struct record_events *events, pid_t pid, struct error *error);

/* Stops them, and prints their totals. */
bool record_counts_report(const struct record_events *events, struct error *error);
