#include "record/counter.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct kernel_reading {
    uint64_t value, time_enabled, time_running;
};

static int open_one(union event_attr *attr, pid_t pid, int cpu)
{
    attr->fields.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr->fields.disabled = true;
    attr->fields.inherit = attr->fields.enable_on_exec = pid >= 0;
    return event_open(attr, pid, cpu, -1);
}

static void leave_out_kernel(union event_attr *attr)
{
    attr->fields.exclude_kernel = attr->fields.exclude_hv = true;
}

/* What the user did not ask for explicitly gives way to what the kernel allows. */
static int open_leniently(struct counter *counter, union event_attr *attr, pid_t pid, int cpu)
{
    if (counter->is_user_only)
        leave_out_kernel(attr);
    int descriptor = open_one(attr, pid, cpu);
    if (descriptor < 0 && errno == EACCES && pid >= 0 && !counter->encoding.has_modifiers &&
        !counter->is_user_only) {
        counter->is_user_only = true;
        return open_leniently(counter, attr, pid, cpu);
    }
    return descriptor;
}

static bool add_tap(struct counter *counter, size_t part, const char *root, pid_t pid, int cpu,
                    struct error *error)
{
    union event_attr attr = counter->encoding.parts.items[part].attr;
    if (!VEC_RESERVE(&counter->taps, 1))
        return FAIL_MEMORY(error);
    struct counter_tap tap = {open_leniently(counter, &attr, pid, cpu), -1, part, pid < 0};
    bool ok = tap.descriptor >= 0 && VEC_PUSH(&counter->taps, tap);
    if (ok && pid >= 0 && cpu >= 0) {
        attr = event_attr_of(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
        leave_out_kernel(&attr);
        ok = (VEC_LAST(&counter->taps)->clock = open_one(&attr, pid, cpu)) >= 0;
    }
    if (!ok) {
        counter->is_unsupported = errno == ENOENT || errno == ENODEV || errno == EOPNOTSUPP;
        event_explain_refusal(root, &attr, pid, errno, error);
    }
    return ok;
}

static bool open_part(struct counter *counter, size_t index, const char *root, pid_t pid, struct error *error)
{
    const struct event_part *part = &counter->encoding.parts.items[index];
    AUTO(cpu_list_free) cpu_list online = {0};
    pid = part->is_uncore ? -1 : pid;
    if (pid >= 0 && !part->cpus.count)
        return add_tap(counter, index, root, pid, -1, error);
    if (!system_online_cpus(root, &online, error))
        return false;
    VEC_EACH (cpu, &online)
        if ((!part->cpus.count || cpu_list_has(&part->cpus, *cpu)) &&
            !add_tap(counter, index, root, pid, *cpu, error))
            return false;
    return true;
}

bool counter_open(struct counter *counter, const char *root, pid_t pid, struct error *error)
{
    if (!event_encoding_is_for_here(&counter->encoding, error))
        return false;
    for (size_t i = 0; i < counter->encoding.parts.count; i++)
        if (!open_part(counter, i, root, pid, error))
            return false;
    return true;
}

void counter_start(const struct counter *counter)
{
    VEC_EACH (tap, &counter->taps)
        if (tap->needs_enabling)
            ioctl(tap->descriptor, PERF_EVENT_IOC_ENABLE, 0);
}

void counter_stop(const struct counter *counter)
{
    VEC_EACH (tap, &counter->taps) {
        if (tap->clock >= 0)
            ioctl(tap->clock, PERF_EVENT_IOC_DISABLE, 0);
        ioctl(tap->descriptor, PERF_EVENT_IOC_DISABLE, 0);
    }
}

static bool read_one(int descriptor, struct kernel_reading *reading, struct error *error)
{
    return read(descriptor, reading, sizeof *reading) == sizeof *reading ||
           FAIL_ERRNO(error, "cannot read a counter");
}

bool counter_read(const struct counter *counter, size_t part, struct counter_reading *reading,
                  struct error *error)
{
    *reading = (struct counter_reading){0};
    VEC_EACH (tap, &counter->taps) {
        struct kernel_reading event, clock = {0};
        if (tap->part != part)
            continue;
        if (!read_one(tap->descriptor, &event, error) ||
            (tap->clock >= 0 && !read_one(tap->clock, &clock, error)))
            return false;
        reading->raw += event.value;
        reading->time_counted += event.time_running;
        reading->time_wanted += tap->clock >= 0 ? clock.time_running : event.time_enabled;
    }
    return true;
}

void counter_close(struct counter *counter)
{
    VEC_EACH (tap, &counter->taps) {
        close(tap->descriptor);
        if (tap->clock >= 0)
            close(tap->clock);
    }
    VEC_FREE(&counter->taps);
    event_encoding_free(&counter->encoding);
}
