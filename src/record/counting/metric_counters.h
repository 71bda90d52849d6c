/* Counts metrics. Each cluster that has any of them gets a plan (pmu/metric_plan.h), whose event groups are
 * added to the counters. Once those have been read, the formulas are evaluated on their counts. */
#pragma once

#include "pmu/metric_plan.h"
#include "record/counting/counters.h"

struct cluster_metrics {
    struct metric_plan plan;
    VEC(size_t) first_counters; /* of each event group */
};

/* Start with it zeroed, apart from `counters`. It must be freed even after a failure. */
struct metric_counters {
    struct counters *counters;
    VEC(struct cluster_metrics) clusters;
    double seconds; /* for which the readings hold */
};

/* Adds the metrics in some comma-separated lists. This must follow counters_parse. */
bool metric_counters_parse(struct metric_counters *metrics, const char *const *lists, size_t list_count,
                           struct error *error);
void metric_counters_free(struct metric_counters *metrics);

/* Sets the value of each planned metric from the counters' readings. */
bool metric_counters_evaluate(struct metric_counters *metrics, struct error *error);

/* Returns the counter of an event in a metric's formula, or NULL if it has none. */
const struct counter *metric_counter_of(const struct metric_counters *metrics,
                                        const struct cluster_metrics *cluster,
                                        const struct planned_metric *planned, const char *event);

/* An event that the core lacks counts 0, which must not pass for a measurement. */
bool metric_counter_is_absent(const struct counter *counter);

/* How well a metric was counted. */
struct metric_quality {
    struct counter_reading times; /* of its event group; the counts in it mean nothing */
    bool is_user_only;
    char problem[160]; /* why it has no value; else empty */
};

struct metric_quality metric_quality_of(const struct metric_counters *metrics,
                                        const struct cluster_metrics *cluster,
                                        const struct planned_metric *planned);
