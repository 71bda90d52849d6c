#include "record/evlist.h"

#include "capture/framed.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DEFAULT_DATA_SIZE = 512 << 10, DEFAULT_AUX_SIZE = 4 << 20, SMALLEST_DEFAULT_SIZE = 64 << 10 };

#define NO_AUX_ACTION \
    "this kernel cannot pause the trace; aux-action needs Linux 6.13 for Intel PT, and 6.16 for CoreSight"

/* One try at opening the trace event. After a refusal, the next try asks for less if that may help. */
struct attempt {
    const struct record_options *options;
    struct ring_buffer ring; /* the sizes and mode for each */
    bool without_kernel;
    enum { OPENING, MAPPING, FILTERING } step; /* the one that failed */
    int failure;                               /* its errno */
    size_t mapped_rings;                       /* before the failure */
    unsigned waits_for_ids;                    /* how often it has waited for trace IDs to be freed */
};

/* Returns the new descriptor, or -1 with errno set. `leader` is that of its group, or -1. */
static int add_descriptor(struct evsel *evsel, pid_t tid, int cpu, size_t ring, int leader)
{
    uint64_t id;
    int number = VEC_RESERVE(&evsel->descriptors, 1)
                     ? (int)syscall(SYS_perf_event_open, &evsel->attr, tid, cpu, leader, PERF_FLAG_FD_CLOEXEC)
                     : -1;
    bool ok = number >= 0 &&
              VEC_PUSH(&evsel->descriptors, (struct evsel_descriptor){number, tid, .ring = ring}) &&
              ioctl(number, PERF_EVENT_IOC_ID, &id) == 0 && VEC_PUSH(&evsel->ids, id);
    return ok ? number : -1;
}

static bool acts_on_trace(const struct evsel *evsel)
{
    return evsel->sampler && (evsel->sampler->aux_action || evsel->sampler->aux_size);
}

/* The descriptor that traces a thread into a ring buffer, or -1. */
static int trace_descriptor(const struct evlist *evlist, pid_t tid, size_t ring)
{
    VEC_EACH (descriptor, &evlist->trace.descriptors)
        if (descriptor->tid == tid && descriptor->ring == ring)
            return descriptor->number;
    return -1;
}

bool evsel_open(struct evsel *evsel, const struct evlist *evlist, pid_t tid)
{
    VEC_EACH (ring, &evlist->rings) {
        size_t index = (size_t)(ring - evlist->rings.items);
        int leader = acts_on_trace(evsel) ? trace_descriptor(evlist, tid, index) : -1;
        bool suits_cpu =
            !evsel->cpus || !evsel->cpus->count || ring->cpu < 0 || cpu_list_has(evsel->cpus, ring->cpu);
        if ((evlist->target.per_thread && ring->tid != tid) || !suits_cpu ||
            (evsel->sampler && !ring->aux_size) || (acts_on_trace(evsel) && leader < 0))
            continue;
        int number = add_descriptor(evsel, tid, ring->cpu, index, leader);
        if (number < 0 || ioctl(number, PERF_EVENT_IOC_SET_OUTPUT, ring->descriptor) != 0)
            return errno == ESRCH;
    }
    return true;
}

bool evsel_enable(const struct evsel *evsel, bool on)
{
    bool ok = true;
    VEC_EACH (descriptor, &evsel->descriptors)
        ok &= ioctl(descriptor->number, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) == 0;
    return ok;
}

void evsel_close(struct evsel *evsel)
{
    VEC_EACH (descriptor, &evsel->descriptors)
        close(descriptor->number);
    VEC_FREE(&evsel->descriptors);
    VEC_FREE(&evsel->ids);
}

/* The kernel's ids only rise, so they are sorted. */
bool evsel_has_id(const struct evsel *evsel, uint64_t id)
{
    size_t count = vec_count_up_to(evsel->ids.items, evsel->ids.count, sizeof id, 0, id);
    return count && evsel->ids.items[count - 1] == id;
}

void evlist_enable_ring(const struct evlist *evlist, const struct ring_buffer *ring, bool on)
{
    VEC_EACH (descriptor, &evlist->trace.descriptors)
        if (&evlist->rings.items[descriptor->ring] == ring)
            ioctl(descriptor->number, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void close_trace(struct evlist *evlist)
{
    VEC_EACH (ring, &evlist->rings)
        ring_unmap(ring);
    VEC_FREE(&evlist->rings);
    evsel_close(&evlist->trace);
}

void evlist_close(struct evlist *evlist)
{
    VEC_EACH (evsel, &evlist->sampled)
        evsel_close(evsel);
    VEC_FREE(&evlist->sampled);
    evsel_close(&evlist->text_pokes);
    evsel_close(&evlist->switches);
    evsel_close(&evlist->tracking);
    evsel_close(&evlist->ring_owners);
    close_trace(evlist);
    buffer_free(&evlist->filter);
    trace_setup_free(&evlist->setup);
    record_target_free(&evlist->target);
}

static union event_attr trace_attr(const struct evlist *evlist, const struct attempt *attempt)
{
    const struct trace_setup *setup = &evlist->setup;
    union event_attr attr = setup->attr;
    struct perf_event_attr *fields = &attr.fields;
    fields->sample_period = 1;
    fields->sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    /* If the records have times, older perf skips all CoreSight trace up to its first timestamp packet. */
    if (setup->kind == TRACE_CORESIGHT && evlist->target.per_thread && !trace_setup_term(setup, "timestamp"))
        fields->sample_type &= ~(uint64_t)PERF_SAMPLE_TIME;
    fields->read_format = PERF_FORMAT_ID;
    fields->sample_id_all = 1;
    fields->disabled = 1;
    fields->inherit = evlist->target.follows_children;
    fields->enable_on_exec = evlist->target.starts_at_exec;
    fields->exclude_kernel |= attempt->without_kernel;
    fields->exclude_hv |= attempt->without_kernel;
    if (setup->kind == TRACE_PT && attempt->ring.mode == AUX_STREAMING)
        fields->aux_watermark = (uint32_t)(attempt->ring.aux_size / 4);
    return attr;
}

union event_attr evlist_attr_for(const struct evlist *evlist, uint32_t type, uint64_t config)
{
    const struct perf_event_attr *trace = &evlist->trace.attr.fields;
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

/* Opens a descriptor of `owner`, and adds a ring buffer like `model` for it, which is yet to be mapped. */
static bool add_ring(struct evlist *evlist, struct evsel *owner, struct ring_buffer model, pid_t tid, int cpu)
{
    model.tid = tid;
    model.cpu = cpu;
    model.descriptor = add_descriptor(owner, tid, cpu, evlist->rings.count, -1);
    return model.descriptor >= 0 && VEC_PUSH(&evlist->rings, model);
}

static bool add_trace_ring(struct evlist *evlist, struct attempt *attempt, pid_t tid, int cpu)
{
    attempt->step = OPENING;
    if (!add_ring(evlist, &evlist->trace, attempt->ring, tid, cpu))
        return false;
    attempt->step = MAPPING;
    return ring_map(VEC_LAST(&evlist->rings));
}

/* The CPUs' ring buffers are mapped from the descriptors of the first thread that has not ended. */
static bool open_trace_of(struct evlist *evlist, struct attempt *attempt, pid_t tid)
{
    if (evlist->target.per_thread)
        return add_trace_ring(evlist, attempt, tid, -1) || errno == ESRCH;
    attempt->step = OPENING;
    if (evlist->rings.count)
        return evsel_open(&evlist->trace, evlist, tid);
    VEC_EACH (cpu, &evlist->setup.cpus) {
        if (add_trace_ring(evlist, attempt, tid, *cpu))
            continue;
        if (errno != ESRCH)
            return false;
        close_trace(evlist);
        break;
    }
    return true;
}

static bool try_opening_trace(struct evlist *evlist, struct attempt *attempt)
{
    const char *filter = buffer_text(&evlist->filter);
    evlist->trace.attr = trace_attr(evlist, attempt);
    VEC_EACH (tid, &evlist->target.threads)
        if (!open_trace_of(evlist, attempt, *tid))
            return false;
    attempt->step = evlist->rings.count ? FILTERING : OPENING;
    VEC_EACH (descriptor, &evlist->trace.descriptors)
        if (filter[0] && ioctl(descriptor->number, PERF_EVENT_IOC_SET_FILTER, filter) != 0)
            return false;
    errno = ESRCH; /* if there is no ring buffer, every thread has ended */
    return evlist->rings.count;
}

/* Gives up something that the user did not ask for explicitly: tracing the kernel, or half of an area that
 * exceeds the limit on locked memory. Returns false if there is nothing left to give up. */
static bool scale_down(const struct evlist *evlist, struct attempt *attempt)
{
    struct ring_buffer *ring = &attempt->ring;
    if (attempt->step == OPENING && attempt->failure == EACCES && !attempt->without_kernel &&
        !evlist->setup.spec.modes && !evlist->target.is_cpu_wide)
        return attempt->without_kernel = true;
    if (attempt->step != MAPPING || attempt->failure != EPERM)
        return false;
    bool aux_can_shrink = !attempt->options->aux_size && ring->aux_size > SMALLEST_DEFAULT_SIZE;
    bool data_can_shrink = !attempt->options->data_size && ring->data_size > SMALLEST_DEFAULT_SIZE;
    if (data_can_shrink && (!aux_can_shrink || ring->data_size * 2 > ring->aux_size))
        ring->data_size /= 2;
    else if (aux_can_shrink)
        ring->aux_size /= 2;
    return aux_can_shrink || data_can_shrink;
}

/* A CoreSight CPU gets its trace ID when its ring buffer is mapped. If there is none left, that fails as it
 * does for want of memory. */
static bool may_lack_trace_ids(const struct evlist *evlist, const struct attempt *attempt)
{
    return evlist->setup.kind == TRACE_CORESIGHT && !evlist->target.per_thread && attempt->step == MAPPING &&
           attempt->failure == ENOMEM && (attempt->mapped_rings || attempt->waits_for_ids);
}

/* Gives up the CPUs that the target may not run on. Returns false if there are none. */
static bool drop_unused_cpus(struct evlist *evlist)
{
    struct trace_setup *setup = &evlist->setup;
    if (!record_target_narrow_cpus(&evlist->target))
        return false;
    size_t kept = 0;
    VEC_EACH (unit, &setup->units) {
        if (cpu_list_has(&evlist->target.cpus, unit->cpu)) {
            setup->cpus.items[kept] = unit->cpu;
            setup->units.items[kept++] = *unit;
        }
    }
    setup->cpus.count = setup->units.count = kept;
    warnings_add(setup->warnings,
                 "the driver cannot trace all CPUs at once, so only the %zu that the target may now run on "
                 "are traced",
                 kept);
    return kept;
}

/* Prepares a try with fewer CPUs, or returns false if there is no hope. The driver frees the IDs of the last
 * try only some time after it was closed, so the next may have to be repeated. */
static bool make_room_for_trace_ids(struct evlist *evlist, struct attempt *attempt)
{
    enum { MOST_WAITS = 10, WAIT_MICROSECONDS = 100000 };
    bool has_fewer_cpus = attempt->waits_for_ids || drop_unused_cpus(evlist);
    if (!has_fewer_cpus || evlist->setup.cpus.count > LAST_TRACE_ID || attempt->waits_for_ids == MOST_WAITS)
        return false;
    attempt->waits_for_ids++;
    usleep(WAIT_MICROSECONDS);
    return true;
}

static bool explain_failure(struct evlist *evlist, const struct attempt *attempt, struct error *error)
{
    size_t kilobytes = (attempt->ring.aux_size + attempt->ring.data_size + (size_t)getpagesize()) >> 10;
    errno = attempt->failure;
    if (attempt->step == OPENING && evlist->setup.starts_paused && (errno == EINVAL || errno == EOPNOTSUPP))
        error_set(error, NO_AUX_ACTION);
    else if (attempt->step == OPENING)
        event_explain_refusal("", &evlist->trace.attr, evlist->target.threads.items[0], error);
    else if (attempt->step == FILTERING)
        error_set_errno(error, "the kernel refuses the filter '%s'", buffer_text(&evlist->filter));
    else if (errno == EPERM)
        error_set(
            error,
            "rings of %zu KiB each are more locked memory than you may have; ask for less with -m, raise "
            "`ulimit -l`, or run `sudo sysctl kernel.perf_event_mlock_kb=%zu`",
            kilobytes, kilobytes);
    else if (may_lack_trace_ids(evlist, attempt))
        error_set(
            error,
            "the driver set up %zu of %zu CPUs, and then lacked a trace ID (before Linux 6.12, all CPUs "
            "share 111), memory or a way to the sink; choose fewer CPUs with -C or taskset",
            attempt->mapped_rings, evlist->setup.cpus.count);
    else if (errno == ENOMEM)
        error_set(error, "the driver cannot set up a ring of %zu KiB; ask for less with -m%s",
                  attempt->ring.aux_size >> 10,
                  evlist->setup.kind == TRACE_PT ? "" : ", or choose a sink that these CPUs can reach");
    else
        error_set_errno(error, "cannot map the rings");
    return FAIL_WITHIN(error, "cannot record %s", evlist->setup.pmu.name);
}

/* An area is a power of two of pages, and at least two, as Intel PT cannot stream through a single page. */
static size_t area_size(uint64_t wanted, size_t default_size)
{
    uint64_t size = MAX(wanted ? wanted : default_size, 2 * (uint64_t)getpagesize());
    return (size_t)BIT(highest_bit(size - 1) + 1);
}

static bool open_trace(struct evlist *evlist, const struct record_options *options, struct error *error)
{
    if (MAX(options->data_size, options->aux_size) > BIT(30))
        return FAIL(error, "a ring can have at most 1 GiB");
    struct attempt attempt = {.options = options,
                              .ring = {.data_size = area_size(options->data_size, DEFAULT_DATA_SIZE),
                                       .aux_size = area_size(options->aux_size, DEFAULT_AUX_SIZE)}};
    if (samplers_aux_size(options->samplers) > attempt.ring.aux_size)
        return FAIL(error, "a sample cannot carry more trace than the ring holds; ask for more with -m");
    if (options->is_snapshot || evlist->setup.is_sampled)
        attempt.ring.mode = evlist->setup.kind == TRACE_PT ? AUX_SNAPSHOT_WRAPPED_HEAD : AUX_SNAPSHOT;
    while (!try_opening_trace(evlist, &attempt)) {
        attempt.failure = errno;
        attempt.mapped_rings = MAX(evlist->rings.count, 1) - 1;
        close_trace(evlist);
        if (may_lack_trace_ids(evlist, &attempt) ? !make_room_for_trace_ids(evlist, &attempt)
                                                 : !scale_down(evlist, &attempt))
            return explain_failure(evlist, &attempt, error);
    }
    if (attempt.without_kernel)
        warnings_add(evlist->setup.warnings,
                     "only user mode is traced; the kernel needs root, or kernel.perf_event_paranoid=1");
    return true;
}

/* Only a CPU-wide event reports a switch to a thread that is not traced. If it cannot be opened, the tracking
 * event reports the switches of the traced threads. */
static void open_switches(struct evlist *evlist)
{
    if (evlist->setup.kind != TRACE_PT || !evlist->setup.wants_switches || evlist->target.is_cpu_wide)
        return;
    evlist->switches.attr.fields.context_switch = 1;
    if (!evsel_open(&evlist->switches, evlist, -1))
        evsel_close(&evlist->switches);
}

/* Gives a CPU a ring buffer without an AUX area, unless it has one already. */
static bool cover_cpu(struct evlist *evlist, pid_t tid, int cpu)
{
    VEC_EACH (ring, &evlist->rings)
        if (ring->cpu == cpu)
            return true;
    struct ring_buffer model = {.data_size = evlist->rings.items[0].data_size};
    if (!add_ring(evlist, &evlist->ring_owners, model, tid, cpu))
        return false;
    for (struct ring_buffer *ring = VEC_LAST(&evlist->rings); !ring_map(ring);) {
        if (errno != EPERM || (ring->data_size /= 2) < (size_t)getpagesize()) {
            evlist->rings.count--;
            return false;
        }
    }
    return true;
}

/* Sideband is needed from every CPU: a traced thread may be started, or map its code, on an untraced one. */
static bool cover_all_cpus(struct evlist *evlist, pid_t tid, struct error *error)
{
    AUTO_FREE cpu_list online = {0};
    if (!system_online_cpus("", &online, error))
        return false;
    VEC_EACH (cpu, &online)
        if (!cover_cpu(evlist, tid, *cpu))
            return FAIL_ERRNO(error, "cannot follow threads and mappings on CPU %d", *cpu);
    return true;
}

/* Any thread may patch the kernel's code while the traced ones run in it. Only x86 kernels report that. */
static void open_text_pokes(struct evlist *evlist)
{
    struct error ignored;
    if (evlist->setup.kind != TRACE_PT || evlist->trace.attr.fields.exclude_kernel)
        return;
    evlist->text_pokes.attr.fields.text_poke = evlist->text_pokes.attr.fields.ksymbol = 1;
    if (cover_all_cpus(evlist, -1, &ignored) && evsel_open(&evlist->text_pokes, evlist, -1))
        return;
    evsel_close(&evlist->text_pokes);
    warnings_add(evlist->setup.warnings,
                 "changes to the kernel's code are not recorded; that needs root and Linux 5.9");
}

/* A kernel refuses an attr that has a bit it does not know, so the newest bits are cleared one at a time. */
static bool drop_newest_feature(struct perf_event_attr *attr)
{
    if (attr->build_id)
        attr->build_id = 0;
    else if (attr->ksymbol)
        attr->ksymbol = 0;
    else
        return false;
    return true;
}

static bool open_tracking(struct evlist *evlist, struct error *error)
{
    struct evsel *tracking = &evlist->tracking;
    struct perf_event_attr *attr = &tracking->attr.fields;
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = attr->build_id = 1;
    attr->ksymbol = !evlist->text_pokes.ids.count;
    attr->context_switch = evlist->setup.wants_switches && !evlist->switches.ids.count;
    attr->disabled = attr->enable_on_exec = evlist->target.starts_at_exec;
    VEC_EACH (tid, &evlist->target.threads) {
        while (!evsel_open(tracking, evlist, *tid)) {
            if (errno != EINVAL || tracking->descriptors.count || !drop_newest_feature(attr)) {
                event_explain_refusal("", &tracking->attr, *tid, error);
                return FAIL_WITHIN(error, "cannot follow threads and mappings");
            }
        }
    }
    return tracking->ids.count || FAIL(error, "what was to be traced has ended");
}

/* An event that names no modes is sampled in those that are traced. A member of the trace's group runs
 * whenever the trace does. */
static union event_attr sampled_attr(const struct evlist *evlist, const struct evsel *evsel,
                                     const struct event_part *part)
{
    const struct perf_event_attr *trace = &evlist->trace.attr.fields;
    union event_attr attr = part->attr;
    struct perf_event_attr *fields = &attr.fields;
    fields->size = trace->size;
    fields->sample_type = trace->sample_type;
    fields->read_format = trace->read_format;
    fields->sample_id_all = 1;
    fields->inherit = trace->inherit;
    fields->disabled = fields->enable_on_exec = trace->enable_on_exec && !acts_on_trace(evsel);
    if (!evsel->sampler->encoding.has_modifiers) {
        fields->exclude_kernel = trace->exclude_kernel;
        fields->exclude_hv = trace->exclude_hv;
    }
    sampler_configure(evsel->sampler, &attr);
    return attr;
}

static bool open_sampled(struct evlist *evlist, const struct sampler *sampler, const struct event_part *part,
                         struct error *error)
{
    if (!VEC_PUSH(&evlist->sampled, (struct evsel){.sampler = sampler, .cpus = &part->cpus}))
        return FAIL_MEMORY(error);
    struct evsel *evsel = VEC_LAST(&evlist->sampled);
    evsel->attr = sampled_attr(evlist, evsel, part);
    VEC_EACH (tid, &evlist->target.threads) {
        if (evsel_open(evsel, evlist, *tid))
            continue;
        if (errno == EINVAL && sampler->aux_action)
            error_set(error, NO_AUX_ACTION);
        else if (errno == EINVAL && sampler->aux_size)
            error_set(error, "this kernel cannot put the trace into samples; that needs Linux 5.5");
        else
            event_explain_refusal("", &evsel->attr, *tid, error);
        return FAIL_WITHIN(error, "cannot sample %s", sampler->spec);
    }
    return true;
}

static bool open_samplers(struct evlist *evlist, const struct samplers *samplers, struct error *error)
{
    bool resumes = false;
    for (size_t i = 0; samplers && i < samplers->all.count; i++) {
        const struct sampler *sampler = &samplers->all.items[i];
        resumes |= sampler->aux_action == AUX_ACTION_RESUME;
        VEC_EACH (part, &sampler->encoding.parts)
            if (!open_sampled(evlist, sampler, part, error))
                return false;
    }
    return resumes || !evlist->setup.starts_paused ||
           FAIL(error, "the trace starts paused, so another event needs aux-action=resume");
}

bool evlist_open(struct evlist *evlist, const struct record_options *options, struct buffer *warnings,
                 struct error *error)
{
    *evlist = (struct evlist){.setup = {.root = "",
                                        .event = options->event,
                                        .wanted_cpus = &evlist->target.cpus,
                                        .per_thread = options->per_thread,
                                        .has_samplers = options->samplers && options->samplers->all.count,
                                        .is_sampled = samplers_aux_size(options->samplers),
                                        .warnings = warnings}};
    const struct record_target *target = &evlist->target;
    /* A lack of hardware is reported first, as no change of the options would help. */
    if (!trace_pmu_find("", error) || !record_target_make(&evlist->target, options, error) ||
        !trace_setup_make(&evlist->setup, error))
        return false;
    const struct filter_context context = {&evlist->setup, options->executable, target->is_cpu_wide};
    if ((options->filter && !filter_translate(options->filter, &context, &evlist->filter, error)) ||
        !open_trace(evlist, options, error))
        return false;
    evlist->tracking.attr = evlist->ring_owners.attr = evlist->switches.attr = evlist->text_pokes.attr =
        evlist_attr_for(evlist, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    open_switches(evlist);
    if (!target->per_thread && !cover_all_cpus(evlist, evlist->rings.items[0].tid, error))
        return false;
    open_text_pokes(evlist);
    return open_tracking(evlist, error) && open_samplers(evlist, options->samplers, error);
}
