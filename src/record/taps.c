#include "record/taps.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { USUAL_RECORDS_SIZE = 512 << 10, USUAL_TRACE_SIZE = 4 << 20, LEAST_DEFAULT_SIZE = 64 << 10 };

/* What is asked of the kernel. It is scaled down for as long as that may help. */
struct attempt {
    const struct taps_request *request;
    struct ring ring;
    bool without_kernel;
    enum { OPENING, MAPPING, FILTERING } step; /* that failed */
    int failure;
};

static bool add_link(struct tap_event *event, int descriptor, size_t tap)
{
    uint64_t id;
    if (!VEC_PUSH(&event->links, (struct tap_link){.descriptor = descriptor, .tap = tap})) {
        close(descriptor);
        return false;
    }
    return ioctl(descriptor, PERF_EVENT_IOC_ID, &id) == 0 && VEC_PUSH(&event->ids, id);
}

/* A thread that has ended meanwhile is no failure. */
bool taps_join(const struct taps *taps, struct tap_event *event, pid_t tid)
{
    VEC_EACH (tap, &taps->all) {
        if (taps->per_thread && tap->tid != tid)
            continue;
        int descriptor = event_open(&event->attr, tid, tap->cpu, -1);
        if (descriptor < 0)
            return errno == ESRCH;
        if (!add_link(event, descriptor, (size_t)(tap - taps->all.items)) ||
            ioctl(descriptor, PERF_EVENT_IOC_SET_OUTPUT, tap->descriptor) != 0)
            return false;
    }
    return true;
}

bool tap_event_switch(const struct tap_event *event, bool on)
{
    bool is_switched = true;
    VEC_EACH (link, &event->links)
        is_switched &= ioctl(link->descriptor, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) == 0;
    return is_switched;
}

void tap_event_close(struct tap_event *event)
{
    VEC_EACH (link, &event->links)
        close(link->descriptor);
    VEC_FREE(&event->links);
    VEC_FREE(&event->ids);
}

/* Kernels before 6.16 may leave such an event active with its driver stopped, and then ignore ENABLE alone.
 */
void taps_restart(const struct taps *taps, size_t tap)
{
    VEC_EACH (link, &taps->trace.links) {
        if (link->tap == tap) {
            ioctl(link->descriptor, PERF_EVENT_IOC_DISABLE, 0);
            ioctl(link->descriptor, PERF_EVENT_IOC_ENABLE, 0);
        }
    }
}

void taps_close(struct taps *taps)
{
    VEC_EACH (tap, &taps->all)
        ring_unmap(&tap->ring);
    VEC_FREE(&taps->all);
    tap_event_close(&taps->holders);
    tap_event_close(&taps->patches);
    tap_event_close(&taps->switches);
    tap_event_close(&taps->tracking);
    tap_event_close(&taps->trace);
}

static union event_attr trace_attr(const struct attempt *attempt)
{
    const struct taps_request *request = attempt->request;
    union event_attr attr = request->setup->attr;
    struct perf_event_attr *fields = &attr.fields;
    fields->sample_period = 1;
    fields->sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    /* Given times in the records, older perf decodes only what follows a timestamp in CoreSight's trace. */
    if (request->setup->kind == TRACE_CORESIGHT && request->scope->per_thread &&
        !pmu_get(&request->setup->pmu, "timestamp", &attr))
        fields->sample_type &= ~(uint64_t)PERF_SAMPLE_TIME;
    fields->read_format = PERF_FORMAT_ID;
    fields->sample_id_all = 1;
    fields->disabled = 1;
    fields->inherit = request->scope->follows_children;
    fields->enable_on_exec = request->scope->starts_at_exec;
    fields->exclude_kernel |= attempt->without_kernel;
    fields->exclude_hv |= attempt->without_kernel;
    if (request->setup->kind == TRACE_PT && !request->is_snapshot)
        fields->aux_watermark = (uint32_t)MIN(attempt->ring.trace_size / 4, UINT32_MAX);
    return attr;
}

union event_attr taps_attr_beside(const struct taps *taps, uint32_t type, uint64_t config)
{
    const struct perf_event_attr *trace = &taps->trace.attr.fields;
    union event_attr attr = event_attr_of(type, config);
    attr.fields.size = trace->size;
    attr.fields.sample_period = 1;
    attr.fields.sample_type = trace->sample_type;
    attr.fields.read_format = trace->read_format;
    attr.fields.sample_id_all = 1;
    attr.fields.inherit = trace->inherit;
    attr.fields.exclude_kernel = attr.fields.exclude_hv = attr.fields.exclude_guest = 1;
    return attr;
}

static bool add_tap(struct taps *taps, struct attempt *attempt, pid_t tid, int cpu)
{
    attempt->step = OPENING;
    int descriptor = event_open(&taps->trace.attr, tid, cpu, -1);
    if (descriptor < 0 || !add_link(&taps->trace, descriptor, taps->all.count) ||
        !VEC_PUSH(&taps->all,
                  (struct tap){.ring = attempt->ring, .cpu = cpu, .tid = tid, .descriptor = descriptor}))
        return false;
    attempt->step = MAPPING;
    return ring_map(&VEC_LAST(&taps->all)->ring, descriptor);
}

/* The first thread that is still there owns the CPUs' rings. */
static bool open_trace_of(struct taps *taps, struct attempt *attempt, pid_t tid)
{
    const struct taps_request *request = attempt->request;
    if (request->scope->per_thread)
        return add_tap(taps, attempt, tid, -1) || errno == ESRCH;
    attempt->step = OPENING;
    if (taps->all.count)
        return taps_join(taps, &taps->trace, tid);
    VEC_EACH (cpu, &request->setup->cpus) {
        if (add_tap(taps, attempt, tid, *cpu))
            continue;
        if (errno != ESRCH)
            return false;
        taps_close(taps);
        break;
    }
    return true;
}

static bool open_trace(struct taps *taps, struct attempt *attempt)
{
    const struct taps_request *request = attempt->request;
    taps->trace.attr = trace_attr(attempt);
    VEC_EACH (tid, &request->scope->threads)
        if (!open_trace_of(taps, attempt, *tid))
            return false;
    attempt->step = taps->all.count ? FILTERING : OPENING;
    VEC_EACH (link, &taps->trace.links)
        if (request->filter[0] && ioctl(link->descriptor, PERF_EVENT_IOC_SET_FILTER, request->filter) != 0)
            return false;
    errno = ESRCH;
    return taps->all.count;
}

static bool scale_down(struct attempt *attempt)
{
    const struct taps_request *request = attempt->request;
    const struct event_spec *spec = &request->setup->spec;
    struct ring *ring = &attempt->ring;
    if (attempt->step == OPENING && attempt->failure == EACCES && !attempt->without_kernel && !spec->user &&
        !spec->kernel && !spec->hypervisor && !request->scope->is_cpu_wide)
        return attempt->without_kernel = true;
    if (attempt->step != MAPPING || attempt->failure != EPERM)
        return false;
    bool trace_can_shrink = !request->trace_size && ring->trace_size > LEAST_DEFAULT_SIZE;
    bool records_can_shrink = !request->records_size && ring->records_size > LEAST_DEFAULT_SIZE;
    if (records_can_shrink && (!trace_can_shrink || ring->records_size * 2 > ring->trace_size))
        ring->records_size /= 2;
    else if (trace_can_shrink)
        ring->trace_size /= 2;
    return trace_can_shrink || records_can_shrink;
}

static void explain_mapping(const struct attempt *attempt, struct error *error)
{
    size_t kilobytes = (attempt->ring.trace_size + attempt->ring.records_size + (size_t)getpagesize()) >> 10;
    if (attempt->failure == EPERM)
        error_set(
            error,
            "rings of %zu KiB each are more locked memory than you may have; ask for less with -m, raise "
            "`ulimit -l`, or run `sudo sysctl kernel.perf_event_mlock_kb=%zu`",
            kilobytes, kilobytes);
    else if (attempt->failure == ENOMEM)
        error_set(error, "the driver cannot set up a ring of %zu KiB; ask for less with -m%s",
                  attempt->ring.trace_size >> 10,
                  attempt->request->setup->kind == TRACE_PT ? ""
                                                            : ", or choose a sink that these CPUs can reach");
    else
        error_set_errno(error, "cannot map the rings");
}

static bool refuse(const struct taps *taps, const struct attempt *attempt, struct error *error)
{
    const struct taps_request *request = attempt->request;
    errno = attempt->failure;
    if (attempt->step == MAPPING)
        explain_mapping(attempt, error);
    else if (attempt->step == FILTERING)
        error_set_errno(error, "the kernel refuses the filter '%s'", request->filter);
    else
        event_explain_refusal(request->root, &taps->trace.attr, request->scope->threads.items[0],
                              attempt->failure, error);
    return FAIL_WITHIN(error, "cannot record %s", request->setup->pmu.name);
}

/* Only whole CPUs' records tell of a switch to a thread that is not traced. Failing them, the tracking event
 * gives those of the traced threads. */
static void open_switches(struct taps *taps, const struct taps_request *request)
{
    if (request->setup->kind != TRACE_PT || !request->setup->wants_switches || request->scope->is_cpu_wide)
        return;
    taps->switches.attr = taps_attr_beside(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    taps->switches.attr.fields.context_switch = 1;
    if (!taps_join(taps, &taps->switches, -1))
        tap_event_close(&taps->switches);
}

/* A ring with no trace, held by an event that does nothing. */
static bool add_bare_tap(struct taps *taps, pid_t tid, int cpu)
{
    taps->holders.attr = taps_attr_beside(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    struct tap tap = {.ring = {.records_size = taps->all.items[0].ring.records_size},
                      .cpu = cpu,
                      .tid = tid,
                      .descriptor = event_open(&taps->holders.attr, tid, cpu, -1)};
    if (tap.descriptor < 0 || !add_link(&taps->holders, tap.descriptor, taps->all.count) ||
        !VEC_RESERVE(&taps->all, 1))
        return false;
    while (!ring_map(&tap.ring, tap.descriptor))
        if (errno != EPERM || (tap.ring.records_size /= 2) < (size_t)getpagesize())
            return false;
    return VEC_PUSH(&taps->all, tap);
}

static bool has_tap(const struct taps *taps, int cpu)
{
    VEC_EACH (tap, &taps->all)
        if (tap->cpu == cpu)
            return true;
    return false;
}

static bool cover_all_cpus(struct taps *taps, pid_t tid, const char *root, struct error *error)
{
    AUTO(cpu_list_free) cpu_list online = {0};
    if (!system_online_cpus(root, &online, error))
        return false;
    VEC_EACH (cpu, &online)
        if (!has_tap(taps, *cpu) && !add_bare_tap(taps, tid, *cpu))
            return FAIL_ERRNO(error, "cannot follow threads and mappings on CPU %d", *cpu);
    return true;
}

/* Any thread may patch the kernel while the traced ones run in it. Only x86 reports that. */
static void open_patches(struct taps *taps, const struct taps_request *request)
{
    struct error ignored;
    if (request->setup->kind != TRACE_PT || taps->trace.attr.fields.exclude_kernel)
        return;
    taps->patches.attr = taps_attr_beside(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    taps->patches.attr.fields.text_poke = taps->patches.attr.fields.ksymbol = 1;
    if (cover_all_cpus(taps, -1, request->root, &ignored) && taps_join(taps, &taps->patches, -1))
        return;
    tap_event_close(&taps->patches);
    warnings_add(request->warnings,
                 "changes to the kernel's code are not recorded; that needs root and Linux 5.9");
}

/* Gives up the newest thing that an old kernel may not know. */
static bool drop_novelty(struct perf_event_attr *attr)
{
    if (attr->build_id)
        attr->build_id = 0;
    else if (attr->ksymbol)
        attr->ksymbol = 0;
    else
        return false;
    return true;
}

static bool open_tracking(struct taps *taps, const struct taps_request *request, struct error *error)
{
    taps->tracking.attr = taps_attr_beside(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    struct perf_event_attr *attr = &taps->tracking.attr.fields;
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 1;
    attr->build_id = 1;
    attr->ksymbol = !taps->patches.links.count;
    attr->context_switch = request->setup->wants_switches && !taps->switches.links.count;
    attr->disabled = attr->enable_on_exec = request->scope->starts_at_exec;
    VEC_EACH (tid, &request->scope->threads) {
        while (!taps_join(taps, &taps->tracking, *tid)) {
            if (errno != EINVAL || taps->tracking.links.count || !drop_novelty(attr)) {
                event_explain_refusal(request->root, &taps->tracking.attr, *tid, errno, error);
                return FAIL_WITHIN(error, "cannot follow threads and mappings");
            }
        }
    }
    return taps->tracking.links.count || FAIL(error, "what was to be traced has ended");
}

/* A power of two of pages. Intel PT cannot stream through a single page. */
static size_t ring_size(uint64_t wanted, size_t usual)
{
    uint64_t size = MAX(wanted ? wanted : usual, 2 * (uint64_t)getpagesize());
    return (size_t)BIT(highest_bit(size - 1) + 1);
}

bool taps_open(struct taps *taps, const struct taps_request *request, struct error *error)
{
    *taps = (struct taps){.per_thread = request->scope->per_thread};
    if (MAX(request->records_size, request->trace_size) > BIT(30))
        return FAIL(error, "a ring can have at most 1 GiB");
    struct attempt attempt = {.request = request,
                              .ring = {.records_size = ring_size(request->records_size, USUAL_RECORDS_SIZE),
                                       .trace_size = ring_size(request->trace_size, USUAL_TRACE_SIZE)}};
    if (request->is_snapshot)
        attempt.ring.mode = request->setup->kind == TRACE_PT ? RING_OVERWRITING_IN_PLACE : RING_OVERWRITING;
    while (!open_trace(taps, &attempt)) {
        attempt.failure = errno;
        taps_close(taps);
        if (!scale_down(&attempt))
            return refuse(taps, &attempt, error);
    }
    if (attempt.without_kernel)
        warnings_add(request->warnings,
                     "only user mode is traced; the kernel needs root, or kernel.perf_event_paranoid=1");
    open_switches(taps, request);
    /* What is traced may have been started or mapped on a CPU that is not. */
    if (!taps->per_thread && !cover_all_cpus(taps, taps->all.items[0].tid, request->root, error))
        return false;
    open_patches(taps, request);
    return open_tracking(taps, request, error);
}
