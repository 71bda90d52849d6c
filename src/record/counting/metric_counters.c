#include "record/counting/metric_counters.h"

#include "base/number.h"
#include "base/spelling.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_COUNTERS = 32, INST_RETIRED = 0x08, CPU_CYCLES = 0x11 };

static int open_for_trial(const struct core *core, uint64_t code, int leader)
{
    union event_attr attr = event_attr_of(core->pmu.name ? core->pmu.type : PERF_TYPE_RAW, code);
    event_attr_set_modes(&attr, MODE_USER);
    attr.fields.disabled = attr.fields.enable_on_exec = leader < 0; /* see open_event in counters.c */
    return event_open_in_group(&attr, 0, core->cpus.items[0], leader);
}

/* A chip's maker may choose more counters than the table has, and a hypervisor may offer fewer. Sysfs does
 * not tell. So this grows a group beside the cycle counter until the kernel refuses it. */
static size_t find_counter_count(const struct core *core)
{
    int events[1 + MAX_COUNTERS];
    size_t count = 0;
    while (count < COUNT_OF(events) &&
           (events[count] =
                open_for_trial(core, count ? INST_RETIRED : CPU_CYCLES, count ? events[0] : -1)) >= 0)
        count++;
    bool is_full = count && count < COUNT_OF(events) && errno == EINVAL;
    for (size_t i = 0; i < count; i++)
        close(events[i]);
    return is_full ? count - 1 : core->model->counters;
}

/* The kernel's lock-up detector keeps a counter, and a group that needed them all would never run. */
static size_t usable_counters(const struct event_catalog *catalog, const struct core *core)
{
    uint64_t has_watchdog = 0;
    system_read_number(catalog->root, "proc/sys/kernel/nmi_watchdog", 10, &has_watchdog);
    size_t count = find_counter_count(core);
    return count - (has_watchdog && count);
}

static bool refuse_request(const struct metric_counters *metrics, const char *request, struct error *error)
{
    const struct short_text name = text_printf("%.*s", (int)strcspn(request, ":"), request);
    struct near_miss near = {.wanted = name.text};
    const char *where =
        metrics->clusters.count == 1 ? metrics->clusters.items[0].plan.core->title : "this machine";
    if (spelling_is_same(name.text, TOPDOWN))
        return FAIL(error, "the tables have no top-down method for %s", where);
    near_miss_consider(&near, TOPDOWN);
    VEC_EACH (cluster, &metrics->clusters) {
        VEC_EACH (metric, &cluster->plan.core->metrics) {
            near_miss_consider(&near, metric->name);
            VEC_EACH (group, &metric->groups)
                near_miss_consider(&near, *group);
        }
    }
    if (near.best)
        return FAIL(error, "%s has no metric or group '%s'; did you mean %s?", where, name.text, near.best);
    return FAIL(error, "%s has no metric or group '%s'; 'unspool events --metrics' lists them", where,
                name.text);
}

static bool add_list(struct metric_counters *metrics, const char *list, struct error *error)
{
    AUTO_FREE char *copy = or_memory_error(strdup(list), error);
    for (char *rest = copy, *request; (request = strsep(&rest, ","));) {
        bool is_found = false;
        VEC_EACH (cluster, &metrics->clusters)
            if (!metric_plan_add(&cluster->plan, request, &is_found, error))
                return false;
        if (!is_found)
            return refuse_request(metrics, request, error);
    }
    return copy;
}

static bool add_event_group(struct counters *counters, struct cluster_metrics *cluster,
                            const name_list *group, struct error *error)
{
    if (!VEC_PUSH(&cluster->first_counters, counters->all.count))
        return FAIL_MEMORY(error);
    VEC_EACH (event, group) {
        const struct counter added = {.joins_previous = event > group->items, .is_for_metrics = true};
        if (!VEC_PUSH(&counters->all, added) || !(VEC_LAST(&counters->all)->spec = strdup(*event)))
            return FAIL_MEMORY(error);
        if (!event_encode_on(&counters->catalog, cluster->plan.core, *event,
                             &VEC_LAST(&counters->all)->encoding, error))
            return false;
    }
    return true;
}

static void describe_shortage(const struct metric_plan *plan, const struct planned_metric *planned,
                              struct metric_quality *quality)
{
    snprintf(quality->problem, sizeof quality->problem,
             "it needs %zu counter%s at once, and the kernel offers %zu", planned->counters_needed,
             plural(planned->counters_needed), plan->counters);
}

/* Without a single metric that can be counted, a run is pointless. */
static bool check_any_fits(const struct metric_counters *metrics, struct error *error)
{
    struct metric_quality quality;
    VEC_EACH (cluster, &metrics->clusters)
        if (cluster->plan.event_groups.count)
            return true;
    VEC_EACH (cluster, &metrics->clusters) {
        VEC_EACH (planned, &cluster->plan.metrics) {
            describe_shortage(&cluster->plan, planned, &quality);
            return FAIL(error, "cannot count %s: %s", planned->metric->name, quality.problem);
        }
    }
    return true;
}

bool metric_counters_parse(struct metric_counters *metrics, const char *const *lists, size_t list_count,
                           struct error *error)
{
    struct counters *counters = metrics->counters;
    if (!list_count)
        return true;
    if (!counters_open_catalog(counters, error) || !event_catalog_has_metrics(&counters->catalog, error))
        return false;
    VEC_EACH (core, &counters->catalog.defaults)
        if (!VEC_PUSH(&metrics->clusters, (struct cluster_metrics){.plan.core = *core}))
            return FAIL_MEMORY(error);
    for (size_t i = 0; i < list_count; i++)
        if (!add_list(metrics, lists[i], error))
            return false;
    VEC_EACH (cluster, &metrics->clusters) {
        struct metric_plan *plan = &cluster->plan;
        if (plan->metrics.count &&
            !metric_plan_pack(plan, usable_counters(&counters->catalog, plan->core), error))
            return false;
        VEC_EACH (group, &plan->event_groups)
            if (!add_event_group(counters, cluster, group, error))
                return false;
    }
    return check_any_fits(metrics, error);
}

void metric_counters_free(struct metric_counters *metrics)
{
    VEC_EACH (cluster, &metrics->clusters) {
        metric_plan_free(&cluster->plan);
        VEC_FREE(&cluster->first_counters);
    }
    VEC_FREE(&metrics->clusters);
}

const struct counter *metric_counter_of(const struct metric_counters *metrics,
                                        const struct cluster_metrics *cluster,
                                        const struct planned_metric *planned, const char *event)
{
    if (planned->event_group == NO_EVENT_GROUP)
        return NULL;
    const name_list *group = &cluster->plan.event_groups.items[planned->event_group];
    size_t index = name_list_find(group, metric_plan_event(planned, event).text);
    size_t first = cluster->first_counters.items[planned->event_group];
    return index < group->count ? &metrics->counters->all.items[first + index] : NULL;
}

bool metric_counter_is_absent(const struct counter *counter)
{
    const struct event_part *part = &counter->encoding.parts.items[0];
    return !counter->total.raw && core_denies_event(part->core, part->attr.fields.config);
}

/* Judges a metric by its counters alone. */
static struct metric_quality quality_of_counts(const struct metric_counters *metrics,
                                               const struct cluster_metrics *cluster,
                                               const struct planned_metric *planned)
{
    struct metric_quality quality = {0};
    const char *absent = NULL;
    VEC_EACH (event, &planned->metric->events) {
        const struct counter *counter = metric_counter_of(metrics, cluster, planned, *event);
        if (!counter)
            continue;
        quality.times = counter->total;
        quality.is_user_only |= counter->is_user_only;
        if (!absent && metric_counter_is_absent(counter))
            absent = *event;
    }
    if (planned->event_group == NO_EVENT_GROUP)
        describe_shortage(&cluster->plan, planned, &quality);
    else if (!quality.times.time_wanted)
        snprintf(quality.problem, sizeof quality.problem, "nothing was counted on these CPUs");
    else if (absent)
        snprintf(quality.problem, sizeof quality.problem, "the PMU does not say that it has %s", absent);
    else if (reading_is_missing(&quality.times))
        snprintf(quality.problem, sizeof quality.problem, "its events never got counters");
    return quality;
}

struct metric_quality metric_quality_of(const struct metric_counters *metrics,
                                        const struct cluster_metrics *cluster,
                                        const struct planned_metric *planned)
{
    struct metric_quality quality = quality_of_counts(metrics, cluster, planned);
    if (!isnan(planned->value))
        quality.problem[0] = 0;
    else if (!quality.problem[0])
        snprintf(quality.problem, sizeof quality.problem, "its formula divides by zero");
    return quality;
}

static bool evaluate(const struct metric_counters *metrics, const struct cluster_metrics *cluster,
                     struct planned_metric *planned)
{
    const struct metric *metric = planned->metric;
    AUTO_FREE VEC(double) counts = {0};
    planned->value = NAN;
    if (quality_of_counts(metrics, cluster, planned).problem[0])
        return true;
    VEC_EACH (event, &metric->events) {
        const struct counter *counter = metric_counter_of(metrics, cluster, planned, *event);
        if (!VEC_PUSH(&counts, counter ? (double)counter->total.count : metrics->seconds))
            return false;
    }
    planned->value = formula_evaluate(metric->formula, &metric->events, counts.items);
    return true;
}

bool metric_counters_evaluate(struct metric_counters *metrics, struct error *error)
{
    VEC_EACH (cluster, &metrics->clusters)
        VEC_EACH (planned, &cluster->plan.metrics)
            if (!evaluate(metrics, cluster, planned))
                return FAIL_MEMORY(error);
    return true;
}
