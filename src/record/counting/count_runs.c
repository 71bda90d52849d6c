#include "record/counting/count_runs.h"

#include <math.h>

/* A value that is NaN is left out. */
static bool add_value(struct count_runs *runs, size_t index, double value)
{
    if (!VEC_EXTEND_TO(&runs->spreads, index + 1))
        return false;
    if (isnan(value))
        return true;
    struct spread *spread = &runs->spreads.items[index];
    double deviation = value - spread->mean;
    spread->mean += deviation / (double)++spread->count;
    spread->squares += deviation * (value - spread->mean);
    return true;
}

static bool add_reading(struct count_runs *runs, size_t index, const struct counter_reading *reading)
{
    if (!VEC_EXTEND_TO(&runs->sums, index + 1))
        return false;
    runs->sums.items[index].raw += reading->raw;
    runs->sums.items[index].time_wanted += reading->time_wanted;
    runs->sums.items[index].time_counted += reading->time_counted;
    return true;
}

bool count_runs_add(struct count_runs *runs, const struct metric_counters *metrics, struct error *error)
{
    size_t parts = 0, values = 0;
    bool ok = true;
    runs->count++;
    runs->seconds += metrics->seconds;
    VEC_EACH (counter, &metrics->counters->all) {
        bool is_known = !counter->is_unsupported && !reading_is_missing(&counter->total);
        ok = ok && add_value(runs, values++, is_known ? (double)counter->total.count : NAN);
        VEC_EACH (reading, &counter->readings)
            ok = ok && add_reading(runs, parts++, reading);
    }
    VEC_EACH (cluster, &metrics->clusters)
        VEC_EACH (planned, &cluster->plan.metrics)
            ok = ok && add_value(runs, values++, planned->value);
    return ok || FAIL_MEMORY(error);
}

static void divide(struct counter_reading *reading, uint64_t divisor)
{
    reading->count = (reading->count + divisor / 2) / divisor;
    reading->raw = (reading->raw + divisor / 2) / divisor;
    reading->time_wanted = round_up(reading->time_wanted, divisor) / divisor;
    reading->time_counted = round_up(reading->time_counted, divisor) / divisor;
}

void count_runs_average(const struct count_runs *runs, struct metric_counters *metrics)
{
    size_t parts = 0, values = metrics->counters->all.count;
    metrics->seconds = runs->seconds / (double)runs->count;
    VEC_EACH (counter, &metrics->counters->all) {
        VEC_EACH (reading, &counter->readings)
            *reading = runs->sums.items[parts++];
        counter_add_up(counter);
        VEC_EACH (reading, &counter->readings)
            divide(reading, runs->count);
        divide(&counter->total, runs->count);
    }
    VEC_EACH (cluster, &metrics->clusters) {
        VEC_EACH (planned, &cluster->plan.metrics) {
            const struct spread *spread = &runs->spreads.items[values++];
            planned->value = spread->count ? spread->mean : NAN;
        }
    }
}

void count_runs_free(struct count_runs *runs)
{
    VEC_FREE(&runs->sums);
    VEC_FREE(&runs->spreads);
}

static double percentage_at(const struct count_runs *runs, size_t index)
{
    if (runs->count < 2 || runs->spreads.items[index].count < 2)
        return NAN;
    const struct spread *spread = &runs->spreads.items[index];
    double count = (double)spread->count;
    return spread->mean != 0 ? 100 * sqrt(spread->squares / (count - 1) / count) / fabs(spread->mean) : 0;
}

double count_runs_counter_spread(const struct count_runs *runs, const struct counters *counters,
                                 const struct counter *counter)
{
    return percentage_at(runs, (size_t)(counter - counters->all.items));
}

double count_runs_metric_spread(const struct count_runs *runs, const struct metric_counters *metrics,
                                const struct cluster_metrics *cluster, const struct planned_metric *planned)
{
    size_t index = metrics->counters->all.count + (size_t)(planned - cluster->plan.metrics.items);
    for (const struct cluster_metrics *earlier = metrics->clusters.items; earlier < cluster; earlier++)
        index += earlier->plan.metrics.count;
    return percentage_at(runs, index);
}
