#include "record/counting/counters.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The counters of one group, and what they are being opened on. */
struct opening {
    struct counters *counters;
    const struct counter_target *target;
    const cpu_list *online;
    struct counter *first, *end;

    pid_t thread; /* or -1 */
    int cpu;      /* or -1 */
    struct counter_clock *clock;
    int leader; /* -1 until it is open */
};

static void close_descriptors(struct counters *counters)
{
    VEC_EACH (counter, &counters->all) {
        VEC_EACH (descriptor, &counter->descriptors)
            close(descriptor->event);
        VEC_FREE(&counter->descriptors);
        VEC_FREE(&counter->so_far);
    }
    VEC_EACH (clock, &counters->clocks)
        if (clock->is_open)
            close(clock->event);
    VEC_FREE(&counters->clocks);
}

void counters_free(struct counters *counters)
{
    close_descriptors(counters);
    VEC_EACH (counter, &counters->all) {
        VEC_FREE(&counter->readings);
        event_encoding_free(&counter->encoding);
        free(counter->spec);
    }
    VEC_FREE(&counters->all);
    event_catalog_close(&counters->catalog);
}

/* Arm's driver checks that a group fits its counters, but overlooks a disabled leader unless that will start
 * at an exec. So every leader says that it will. */
static int open_event(const struct opening *opening, union event_attr *attr, int leader, bool is_user_only)
{
    attr->fields.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr->fields.disabled = attr->fields.enable_on_exec = leader < 0;
    attr->fields.inherit = opening->thread >= 0;
    if (is_user_only)
        attr->fields.exclude_kernel = attr->fields.exclude_hv = true;
    return event_open_in_group(attr, opening->thread, opening->cpu, leader);
}

static bool open_clock(const struct opening *opening)
{
    struct counter_clock *clock = opening->clock;
    union event_attr attr = event_attr_of(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    if (clock && !clock->is_open)
        clock->is_open = (clock->event = open_event(opening, &attr, -1, true)) >= 0;
    return !clock || clock->is_open;
}

static bool refuse(const struct opening *opening, struct counter *counter, const union event_attr *attr,
                   struct error *error)
{
    counter->is_unsupported = errno == ENOENT || errno == ENODEV || errno == EOPNOTSUPP;
    if (errno == EINVAL && opening->leader >= 0)
        return FAIL_AS(error, ERROR_SYSTEM,
                       "the kernel refuses it in a group with %s; a group must fit the counters of one PMU",
                       opening->first->spec);
    event_explain_refusal(opening->counters->catalog.root, attr, opening->thread, error);
    return false;
}

static bool add_descriptor(struct opening *opening, struct counter *counter, size_t part, struct error *error)
{
    union event_attr attr = counter->encoding.parts.items[part].attr;
    if (!VEC_RESERVE(&counter->descriptors, 1))
        return FAIL_MEMORY(error);
    if (!open_clock(opening))
        return refuse(opening, counter, &(union event_attr){.fields.exclude_kernel = true}, error);
    int event = open_event(opening, &attr, opening->leader, counter->is_user_only);
    /* If the user named no modes, and the kernel may not be counted, user mode alone will do. */
    if (event < 0 && errno == EACCES && opening->thread >= 0 && !counter->encoding.has_modifiers &&
        !counter->is_user_only) {
        counter->is_user_only = true;
        event = open_event(opening, &attr, opening->leader, true);
    }
    if (event < 0)
        return refuse(opening, counter, &attr, error);
    bool is_leader = opening->leader < 0, waits = opening->thread >= 0 && opening->target->starts_at_exec;
    opening->leader = is_leader ? event : opening->leader;
    return VEC_PUSH(&counter->descriptors,
                    (struct counter_descriptor){event, opening->clock, part, is_leader, is_leader && !waits});
}

/* Opens the group on one thread and CPU. A thread that has just ended is no failure. */
static bool open_members(struct opening *opening, struct error *error)
{
    opening->leader = -1;
    for (struct counter *counter = opening->first; counter < opening->end; counter++) {
        for (size_t i = 0; i < counter->encoding.parts.count && !counter->is_unsupported; i++) {
            const cpu_list *cpus = &counter->encoding.parts.items[i].cpus;
            if ((cpus->count && !cpu_list_has(cpus, opening->cpu)) ||
                add_descriptor(opening, counter, i, error))
                continue;
            if (error->system_error == ESRCH)
                return true;
            if (!opening->counters->may_be_unsupported || !counter->is_unsupported)
                return FAIL_WITHIN(error, "cannot count %s", counter->spec);
        }
    }
    return true;
}

static bool is_uncore(const struct counter *counter)
{
    return counter->encoding.parts.items[0].is_uncore;
}

/* `position` is the CPU's among those that are online. */
static bool open_on_threads(struct opening *opening, size_t position, struct error *error)
{
    size_t count = is_uncore(opening->first) ? 0 : opening->target->thread_count;
    opening->thread = -1;
    for (size_t i = 0; i < count; i++) {
        opening->thread = opening->target->threads[i];
        opening->clock = opening->cpu < 0 ? NULL : &opening->counters->clocks.items[position * count + i];
        if (!open_members(opening, error))
            return false;
    }
    return count || open_members(opening, error);
}

/* Finds whether the group must be opened on each CPU, rather than follow threads from one to another. */
static bool check_group(const struct opening *opening, bool *is_per_cpu, struct error *error)
{
    *is_per_cpu = !opening->target->thread_count || opening->target->cpus.count || is_uncore(opening->first);
    for (const struct counter *counter = opening->first; counter < opening->end; counter++) {
        if (is_uncore(counter) != is_uncore(opening->first))
            return FAIL(error, "%s and %s cannot be in one group, as only one of them is an uncore event",
                        opening->first->spec, counter->spec);
        VEC_EACH (part, &counter->encoding.parts) {
            if (part->core && !part->core->cpus.count)
                return FAIL(error, "cannot count %s: this machine has no %s", counter->spec,
                            part->core->title);
            *is_per_cpu |= part->cpus.count > 0;
        }
    }
    return true;
}

static bool open_group(struct opening *opening, struct error *error)
{
    const cpu_list *wanted = &opening->target->cpus;
    bool is_per_cpu;
    if (!check_group(opening, &is_per_cpu, error))
        return false;
    opening->cpu = -1;
    if (!is_per_cpu)
        return open_on_threads(opening, 0, error);
    for (size_t i = 0; i < opening->online->count; i++) {
        opening->cpu = opening->online->items[i];
        bool is_wanted = !wanted->count || is_uncore(opening->first) || cpu_list_has(wanted, opening->cpu);
        if (is_wanted && !open_on_threads(opening, i, error))
            return false;
    }
    return true;
}

/* A metric's events may lie outside the chosen CPUs, because it is counted on each cluster that has it. */
static bool check_all_are_open(const struct counters *counters, const struct counter_target *target,
                               struct error *error)
{
    bool is_any_open = false;
    VEC_EACH (counter, &counters->all)
        is_any_open |= counter->descriptors.count > 0;
    VEC_EACH (counter, &counters->all)
        if (!counter->descriptors.count && !counter->is_unsupported &&
            !(counter->is_for_metrics && is_any_open))
            return FAIL(error, "cannot count %s: %s", counter->spec,
                        target->cpus.count || !target->thread_count ? "none of the CPUs has it"
                                                                    : "the threads have ended");
    return true;
}

/* Here and below, the events are handled in such an order that no clock runs for longer than they do. A clock
 * that did would make them look multiplexed. */
static void enable(const struct counters *counters, const struct counter_target *target)
{
    VEC_EACH (counter, &counters->all)
        VEC_EACH (descriptor, &counter->descriptors)
            if (descriptor->needs_enabling)
                ioctl(descriptor->event, PERF_EVENT_IOC_ENABLE, 0);
    VEC_EACH (clock, &counters->clocks)
        if (clock->is_open && !target->starts_at_exec)
            ioctl(clock->event, PERF_EVENT_IOC_ENABLE, 0);
}

bool counters_start(struct counters *counters, const struct counter_target *target, struct error *error)
{
    AUTO_FREE cpu_list online = {0};
    if (!counters->all.count)
        return true;
    if (!system_online_cpus(counters->catalog.root, &online, error))
        return false;
    if (!VEC_EXTEND_TO(&counters->clocks, online.count * target->thread_count))
        return FAIL_MEMORY(error);
    const struct counter *last = VEC_LAST(&counters->all);
    for (struct counter *first = counters->all.items, *end; first <= last; first = end) {
        for (end = first + 1; end <= last && end->joins_previous;)
            end++;
        if (!open_group(&(struct opening){counters, target, &online, .first = first, .end = end}, error))
            return false;
    }
    error->message[0] = 0; /* of a failure that was tolerated */
    if (!check_all_are_open(counters, target, error))
        return false;
    enable(counters, target);
    return true;
}

static bool read_event(int event, struct kernel_reading *reading, struct error *error)
{
    return read(event, reading, sizeof *reading) == sizeof *reading ||
           FAIL_ERRNO(error, "cannot read a counter");
}

void counter_add_up(struct counter *counter)
{
    counter->total = (struct counter_reading){0};
    VEC_EACH (part, &counter->readings) {
        part->count =
            part->time_counted ? scale(part->raw, part->time_wanted, part->time_counted) : part->raw;
        counter->total.count += part->count;
        counter->total.raw += part->raw;
        counter->total.time_wanted += part->time_wanted;
        counter->total.time_counted += part->time_counted;
    }
}

/* Turns a reading since the start into one since the last. A clock is read a moment before its events, so the
 * difference of two clock readings may exceed theirs. Only the time that was missed is safe to subtract. */
static void subtract_earlier(struct counter_reading *reading, struct counter_reading *so_far)
{
    uint64_t missed_before = so_far->time_wanted - so_far->time_counted;
    uint64_t missed =
        MAX(reading->time_wanted - MIN(reading->time_counted, reading->time_wanted), missed_before);
    uint64_t counted = reading->time_counted - so_far->time_counted, raw = reading->raw - so_far->raw;
    *so_far =
        (struct counter_reading){0, reading->raw, reading->time_counted + missed, reading->time_counted};
    *reading = (struct counter_reading){0, raw, counted + missed - missed_before, counted};
}

static bool read_counter(struct counter *counter, struct error *error)
{
    size_t part_count = counter->encoding.parts.count;
    counter->readings.count = 0;
    if (!VEC_EXTEND_TO(&counter->readings, part_count) || !VEC_EXTEND_TO(&counter->so_far, part_count))
        return FAIL_MEMORY(error);
    VEC_EACH (descriptor, &counter->descriptors) {
        struct kernel_reading event;
        if (!read_event(descriptor->event, &event, error))
            return false;
        struct counter_reading *reading = &counter->readings.items[descriptor->part];
        reading->raw += event.value;
        reading->time_counted += event.time_running;
        reading->time_wanted +=
            descriptor->clock ? descriptor->clock->reading.time_running : event.time_enabled;
    }
    for (size_t i = 0; i < part_count; i++)
        subtract_earlier(&counter->readings.items[i], &counter->so_far.items[i]);
    counter_add_up(counter);
    return true;
}

bool counters_read(struct counters *counters, struct error *error)
{
    VEC_EACH (clock, &counters->clocks)
        if (clock->is_open && !read_event(clock->event, &clock->reading, error))
            return false;
    VEC_EACH (counter, &counters->all)
        if (!counter->is_unsupported && !read_counter(counter, error))
            return false;
    return true;
}

bool counters_stop(struct counters *counters, struct error *error)
{
    VEC_EACH (clock, &counters->clocks)
        if (clock->is_open)
            ioctl(clock->event, PERF_EVENT_IOC_DISABLE, 0);
    VEC_EACH (counter, &counters->all)
        VEC_EACH (descriptor, &counter->descriptors)
            if (descriptor->is_leader)
                ioctl(descriptor->event, PERF_EVENT_IOC_DISABLE, 0);
    bool ok = counters_read(counters, error);
    close_descriptors(counters);
    return ok;
}
