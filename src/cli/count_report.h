/* What `unspool count` prints: a line for each event and metric, as a table, as CSV or as JSON. */
#pragma once

#include "record/counting/count_runs.h"

struct count_report {
    const struct metric_counters *metrics;
    const struct count_runs *runs; /* has none unless the program is repeated */
    const char *separator;         /* for CSV; else NULL */
    bool is_json;
    bool has_intervals;
    uint64_t time; /* of the current reading, in nanoseconds since the start */

    struct buffer text;
    size_t lines; /* added so far */
};

/* Adds the current readings to the text. With intervals, this is called for each. */
void count_report_add(struct count_report *report);
void count_report_finish(struct count_report *report);
