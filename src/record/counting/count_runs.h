/* Averages the counts of several runs of a program, and measures their spread.
 *
 * The counts and the times of all runs are added up before they are scaled, so that a run in which an event
 * never got a counter does not pass for a count of 0. A metric's value is the mean over the runs that gave it
 * one. */
#pragma once

#include "record/counting/metric_counters.h"

/* Welford's running mean, and sum of squared deviations from it. */
struct spread {
    uint64_t count;
    double mean, squares;
};

/* Start with it zeroed. */
struct count_runs {
    uint64_t count;
    double seconds;
    VEC(struct counter_reading) sums; /* for each part of each counter, in order */
    VEC(struct spread) spreads;       /* for each counter, and then for each planned metric of each cluster */
};

/* Takes in a run, whose metrics have been evaluated. */
bool count_runs_add(struct count_runs *runs, const struct metric_counters *metrics, struct error *error);

/* Replaces the last run's readings and values with the means. */
void count_runs_average(const struct count_runs *runs, struct metric_counters *metrics);
void count_runs_free(struct count_runs *runs);

/* These return the standard error of the mean as a percentage of the mean, which is what `perf stat -r`
 * shows. It is NaN unless two runs gave a value. */
double count_runs_counter_spread(const struct count_runs *runs, const struct counters *counters,
                                 const struct counter *counter);
double count_runs_metric_spread(const struct count_runs *runs, const struct metric_counters *metrics,
                                const struct cluster_metrics *cluster, const struct planned_metric *planned);
