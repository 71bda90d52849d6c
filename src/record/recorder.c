#include "record/recorder.h"

#include "base/monotonic.h"
#include "base/number.h"
#include "capture/framed.h"
#include "capture/perf/aux.h"
#include "record/kcore.h"
#include "record/synthesize.h"
#include "record/trigger/trigger.h"

#include <poll.h>
#include <sys/utsname.h>
#include <time.h>

enum { SECOND = 1000 * 1000 * 1000, LONGEST_WAIT = SECOND / 10, DEFAULT_FLUSH_PERIOD = SECOND / 10 };

/* The indexes of the first events in the file. */
enum { EVENT_TRACE, EVENT_TRACKING };

struct recorder {
    struct evlist evlist;
    struct trigger trigger;
    struct kcore_folder folder; /* with --kcore */
    struct perf_writer *writer;
    struct synthesizer synthesizer;
    struct buffer records; /* those just taken from one ring buffer */
    VEC(struct pollfd) polled;
    struct endings endings;

    bool is_snapshot, is_tracing, has_started, has_new_mappings;
    bool has_dynamic_ids; /* the kernel has announced a CoreSight trace ID */
    bool has_one_id_pool; /* and has not named a sink with it, so all CPUs share the IDs */
    uint64_t flush_period, next_flush_time;
    uint64_t window, every;
    uint64_t next_window, next_edge; /* when the next window opens, and when one next opens or closes */
    uint64_t lost_records, flushes;
    uint64_t saved_hits, trigger_delay, max_snapshots;
    uint64_t snapshot_time;  /* when the one that the trigger has asked for is due, or UINT64_MAX */
    uint64_t aux_time;       /* of the latest AUX record in any ring buffer */
    bool has_unmarked_trace; /* there has been such a record since the last pause */
    struct record_result result;
};

static void recorder_free(struct recorder *recorder)
{
    trigger_close(&recorder->trigger);
    evlist_close(&recorder->evlist);
    map_free(&recorder->synthesizer.seen_paths);
    buffer_free(&recorder->records);
    buffer_free(&recorder->result.warnings);
    VEC_FREE(&recorder->polled);
    endings_free(&recorder->endings);
    free(recorder);
}

/* perf reads a tracepoint's samples only with a description of its fields. None of those is sampled, so the
 * file calls it a dummy event. */
static struct perf_writer_event sampled_event(struct evsel *evsel)
{
    struct perf_event_attr *attr = &evsel->attr.fields;
    if (attr->type == PERF_TYPE_TRACEPOINT) {
        attr->type = PERF_TYPE_SOFTWARE;
        attr->config = PERF_COUNT_SW_DUMMY;
    }
    return (struct perf_writer_event){attr, evsel->sampler->spec, evsel->ids.items, evsel->ids.count};
}

static bool create_file(struct recorder *recorder, const char *path, const struct record_options *options,
                        struct error *error)
{
    struct evlist *evlist = &recorder->evlist;
    const struct evsel *evsels[] = {&evlist->trace, &evlist->tracking, &evlist->switches,
                                    &evlist->text_pokes};
    AUTO_FREE struct perf_writer_event *events =
        calloc(COUNT_OF(evsels) + evlist->sampled.count, sizeof *events);
    struct short_text default_name = text_printf("%s//u", evlist->setup.pmu.name);
    size_t count = 0;
    if (!events)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < COUNT_OF(evsels); i++)
        if (evsels[i]->ids.count)
            events[count++] = (struct perf_writer_event){&evsels[i]->attr.fields, "dummy:u",
                                                         evsels[i]->ids.items, evsels[i]->ids.count};
    VEC_EACH (evsel, &evlist->sampled)
        if (evsel->ids.count)
            events[count++] = sampled_event(evsel);
    assert(evlist->trace.ids.count && evlist->tracking.ids.count);
    events[EVENT_TRACE].name = options->event ? options->event : default_name.text;
    recorder->writer = perf_writer_create(path, events, count, error);
    recorder->synthesizer = (struct synthesizer){.writer = recorder->writer, .event = EVENT_TRACKING};
    if (recorder->writer)
        perf_writer_set_tap(recorder->writer, options->tap);
    return recorder->writer;
}

/* Writes what a decoder must know of the trace and the machine. */
static void describe(struct recorder *recorder, const struct record_options *options,
                     const struct function_table *kernel)
{
    struct evlist *evlist = &recorder->evlist;
    struct trace_facts facts = {.page = evlist->rings.items[0].page,
                                .filter = buffer_text(&evlist->filter),
                                .is_snapshot = options->is_snapshot,
                                .per_thread = options->per_thread};
    if (evlist->setup.wants_switches)
        facts.switches =
            evlist->target.is_cpu_wide || evlist->switches.ids.count ? SWITCHES_OF_CPUS : SWITCHES_OF_TASKS;
    trace_setup_describe(&evlist->setup, &facts, recorder->writer);
    struct utsname host = {0};
    struct error cause;
    uname(&host);
    perf_writer_describe(recorder->writer, options->recorder, host.machine,
                         options->command ? options->command : (const char *const[]){NULL});
    synthesize_cpus(recorder->writer);
    if (kernel->symbols.sorted.count)
        synthesize_kernel(&recorder->synthesizer, kernel);
    if (!synthesize_vdso(recorder->writer, options->build_id_cache, &cause))
        warnings_add(&recorder->result.warnings, "the vdso is not kept: %.400s", cause.message);
}

/* The tracking event is enabled by now, so any mapping that /proc does not show yet will have a record. */
static bool describe_processes(struct recorder *recorder, struct error *error)
{
    AUTO_FREE pid_list all = {0};
    const struct record_target *target = &recorder->evlist.target;
    if (target->starts_at_exec)
        return true;
    if (target->is_cpu_wide && !process_list_tasks(ALL_PROCESSES, &all, error))
        return false;
    const pid_list *processes = target->is_cpu_wide ? &all : &target->processes;
    VEC_EACH (pid, processes)
        if (!synthesize_process(&recorder->synthesizer, *pid, error))
            return false;
    return true;
}

static bool begin_file(struct recorder *recorder, const struct record_options *options, struct error *error)
{
    AUTO(function_table_close) struct function_table kernel = {0};
    struct error cause;
    if (options->copies_kernel) {
        if (!function_table_open_kernel(&kernel, "", error) ||
            !kcore_folder_create(&recorder->folder, options->output, &kernel, error))
            return false;
    } else if (!recorder->evlist.trace.attr.fields.exclude_kernel &&
               !function_table_open_kernel(&kernel, "", &cause)) {
        warnings_add(&recorder->result.warnings, "the kernel's trace will not decode: %.400s", cause.message);
    }
    const char *path = options->copies_kernel ? recorder->folder.data_path : options->output;
    if (!create_file(recorder, path, options, error))
        return false;
    describe(recorder, options, &kernel);
    return describe_processes(recorder, error) && perf_writer_flush(recorder->writer, error);
}

static bool open_recording(struct recorder *recorder, const struct record_options *options,
                           struct error *error)
{
    struct evlist *evlist = &recorder->evlist;
    assert(options->is_snapshot || !options->trigger);
    if (!evlist_open(evlist, options, &recorder->result.warnings, error))
        return false;
    recorder->result.protocol = evlist->setup.protocol;
    recorder->is_snapshot = options->is_snapshot;
    recorder->trigger_delay = options->trigger_delay;
    recorder->max_snapshots = options->max_snapshots ? options->max_snapshots : UINT64_MAX;
    recorder->snapshot_time = recorder->next_edge = UINT64_MAX;
    recorder->window = options->window;
    recorder->every = options->every;
    recorder->flush_period = options->flush_period ? options->flush_period : DEFAULT_FLUSH_PERIOD;
    if (!evlist->setup.needs_flushing || options->is_snapshot)
        recorder->flush_period = UINT64_MAX;
    return (VEC_EXTEND_TO(&recorder->polled, evlist->trace.descriptors.count + 1) || FAIL_MEMORY(error)) &&
           (!options->trigger || trigger_open(&recorder->trigger, options->trigger, evlist, error)) &&
           begin_file(recorder, options, error) &&
           (!record_attaches(options) || trigger_arm(&recorder->trigger, evlist, error));
}

struct recorder *recorder_open(const struct record_options *options, struct error *error)
{
    struct recorder *recorder = or_memory_error(calloc(1, sizeof *recorder), error);
    if (!recorder || open_recording(recorder, options, error))
        return recorder;
    recorder_abandon(recorder);
    return NULL;
}

void recorder_abandon(struct recorder *recorder)
{
    if (recorder->writer)
        perf_writer_abandon(recorder->writer);
    kcore_folder_abandon(&recorder->folder);
    recorder_free(recorder);
}

/* Keeps the counts and the stall state up to date. The layouts are those in linux/perf_event.h. */
static void note_record(struct recorder *recorder, struct ring_buffer *ring, uint32_t type, uint16_t misc,
                        struct cursor body)
{
    if (type == PERF_RECORD_AUX) {
        cursor_take(&body, 16); /* the offset and the size */
        uint64_t flags = cursor_u64(&body);
        cursor_take(&body, 8); /* the thread */
        ring->aux_time = cursor_u64(&body);
        recorder->aux_time = MAX(recorder->aux_time, ring->aux_time);
        recorder->has_unmarked_trace = true;
        recorder->result.losses += (flags & AUX_FLAGS_OF_LOSS) != 0;
        ring->stall = flags & PERF_AUX_FLAG_TRUNCATED ? STALL_REPORTED : ring->stall;
    } else if (type == PERF_RECORD_MMAP2) {
        cursor_take(&body, 32); /* the thread, the addresses and the offset */
        const uint8_t *identity = cursor_take(&body, 32);
        bool has_id = identity && (misc & MISC_MMAP_BUILD_ID);
        synthesize_build_id(&recorder->synthesizer, cursor_string(&body),
                            has_id ? build_id_from(identity + 4, identity[0]) : (struct build_id){0});
        recorder->has_new_mappings = true;
    } else if (type == RECORD_HW_ID) {
        recorder->has_dynamic_ids = true;
        recorder->has_one_id_pool = !hardware_id_names_sink(cursor_u64(&body));
    } else if (type == PERF_RECORD_SAMPLE) {
        cursor_take(&body, 48); /* the id, the address, the thread, the time, the CPU and the period */
        recorder->result.trace_size += cursor_u64(&body);
        recorder->result.samples++;
    } else if (type == PERF_RECORD_LOST) {
        cursor_take(&body, 8); /* the event's id */
        recorder->lost_records += cursor_u64(&body);
        timed_calls_forget(&recorder->trigger.calls);
        if (!ring->stall && ring->aux_size && ring->mode == AUX_STREAMING)
            ring->stall = STALL_POSSIBLE;
        recorder->has_new_mappings = true;
    }
}

/* perf 6.1 finds a thread's CoreSight trace only through AUX records whose CPU is -1. Nothing is lost by
 * clearing it if trace IDs are fixed, because the ID in each frame then tells the CPU. */
static void clear_needless_cpu(const struct recorder *recorder, uint8_t *aux_record, size_t size)
{
    enum { FLAGS_AT = 24, CPU_FROM_END = 16 };
    if (recorder->evlist.setup.kind == TRACE_CORESIGHT && recorder->evlist.target.per_thread &&
        !recorder->has_dynamic_ids && !(load64(aux_record + FLAGS_AT) & AUX_FLAG_RAW_FORMAT))
        memcpy(aux_record + size - CPU_FROM_END, &(int32_t){-1}, sizeof(int32_t));
}

/* The kernel reports lost records in the name of whichever event writes next, which may be the trigger's. */
static void repeat_loss_of_records(struct recorder *recorder, const struct ring_buffer *ring,
                                   struct cursor body)
{
    cursor_u64(&body); /* the event's id */
    const uint64_t words[] = {recorder->evlist.tracking.ids.items[0], cursor_u64(&body)};
    struct perf_origin origin = {ring->tid, ring->tid, ring->cpu, ring->aux_time, EVENT_TRACKING};
    buffer_add(perf_writer_begin_record(recorder->writer, PERF_RECORD_LOST, 0), words, sizeof words);
    perf_writer_end_record(recorder->writer, &origin);
}

/* Copies a ring buffer's records to the file, except those of the trigger, whose event the file does not
 * list. A sample begins with the id of its event, and any other record ends with it. */
static void drain_records(struct recorder *recorder, struct ring_buffer *ring)
{
    recorder->records.size = 0;
    ring_take_records(ring, &recorder->records);
    for (struct cursor in = cursor_over_buffer(&recorder->records); cursor_left(&in);) {
        uint8_t *start = recorder->records.bytes + (in.at - recorder->records.bytes);
        uint32_t type = cursor_u32(&in);
        uint16_t misc = cursor_u16(&in), size = cursor_u16(&in);
        struct cursor body = cursor_part(&in, size - sizeof(struct perf_event_header));
        if (in.overrun)
            return;
        bool is_of_trigger =
            trigger_owns(&recorder->trigger, load64(type == PERF_RECORD_SAMPLE ? body.at : start + size - 8));
        if (is_of_trigger && type == PERF_RECORD_SAMPLE)
            trigger_take_sample(&recorder->trigger, body);
        else
            note_record(recorder, ring, type, misc, body);
        if (type == PERF_RECORD_AUX)
            clear_needless_cpu(recorder, start, size);
        if (!is_of_trigger)
            perf_writer_add_raw(recorder->writer, start, size);
        else if (type == PERF_RECORD_LOST)
            repeat_loss_of_records(recorder, ring, body);
    }
}

/* Says in the file that all tracing has been paused; see AUX_FLAG_PAUSE. It must be paused still. */
static void mark_pause(struct recorder *recorder, uint64_t flags)
{
    const struct ring_buffer *first = recorder->evlist.rings.items;
    VEC_EACH (ring, &recorder->evlist.rings)
        drain_records(recorder, ring);
    struct perf_origin origin = {first->tid, first->tid, first->cpu, recorder->aux_time, EVENT_TRACE};
    if (recorder->has_unmarked_trace)
        perf_record_aux(recorder->writer, &origin, first->aux_tail, 0, AUX_FLAG_PAUSE | flags);
    recorder->has_unmarked_trace = false;
}

/* Intel PT's TSC packets omit the counter's top byte, so a decoder needs a full value from about then. */
static uint64_t time_reference(void)
{
#if defined(__x86_64__) || defined(__i386__)
    return __builtin_ia32_rdtsc();
#else
    return monotonic_ns();
#endif
}

/* Copies a ring buffer's records and then its trace to the file, and returns the size of the trace. The code
 * in that trace may have been mapped on another CPU, so the other CPUs' records also go before it. The trace
 * then decodes even if the file ends right after it. */
static uint64_t drain_trace(struct recorder *recorder, struct ring_buffer *ring)
{
    drain_records(recorder, ring);
    struct ring_span span = ring_peek_trace(ring);
    VEC_EACH (other, &recorder->evlist.rings)
        if (span.size && other != ring)
            drain_records(recorder, other);
    if (span.size)
        perf_writer_add_trace(recorder->writer,
                              &(struct perf_trace){.ring = (uint32_t)(ring - recorder->evlist.rings.items),
                                                   .cpu = ring->cpu,
                                                   .tid = ring->tid,
                                                   .offset = span.offset,
                                                   .reference = time_reference(),
                                                   .parts = {span.parts[0], span.parts[1]}});
    ring_release_trace(ring, &span);
    recorder->result.trace_size += span.size;
    return span.size;
}

/* If the AUX area is already full when a thread is switched in, the driver stops without writing a record. So
 * a record of the loss is synthesized, unless the kernel has written one after all. */
static void report_stall(struct recorder *recorder, struct ring_buffer *ring)
{
    drain_records(recorder, ring);
    if (ring->stall == STALL_REPORTED)
        return;
    struct perf_origin origin = {
        .pid = ring->tid, .tid = ring->tid, .cpu = ring->cpu, .time = ring->aux_time, .event = EVENT_TRACE};
    perf_record_aux(recorder->writer, &origin, ring->aux_tail, 0, PERF_AUX_FLAG_TRUNCATED);
    recorder->result.losses++;
    ring->stall = STALL_REPORTED;
}

/* Kernels before 6.16 may leave the event active although its driver has stopped. They then ignore ENABLE, so
 * the event is disabled first. If it had not stalled after all, that itself loses trace. */
static void restart_ring(struct recorder *recorder, struct ring_buffer *ring)
{
    evlist_enable_ring(&recorder->evlist, ring, false);
    if (ring->stall == STALL_POSSIBLE) {
        drain_trace(recorder, ring);
        report_stall(recorder, ring);
    }
    evlist_enable_ring(&recorder->evlist, ring, true);
}

static void drain_ring(struct recorder *recorder, struct ring_buffer *ring)
{
    uint64_t size = 0;
    if (recorder->is_snapshot || recorder->evlist.setup.is_sampled)
        drain_records(recorder, ring);
    else
        size = drain_trace(recorder, ring);
    if (size && size == ring->aux_size - 1) /* the kernel always leaves one byte free */
        report_stall(recorder, ring);
    /* A trace unit that cannot start stalls at once, with no trace. Restarting it at once would spin. */
    if (!ring->stall || (!size && monotonic_ns() < ring->retry_time))
        return;
    ring->retry_time = monotonic_ns() + LONGEST_WAIT;
    if (recorder->is_tracing)
        restart_ring(recorder, ring);
    ring->stall = STALL_NONE;
}

/* Readers sort records by time. FINISHED_ROUND tells them that every ring buffer has been read once more. */
static bool end_round(struct recorder *recorder, uint64_t old_size, struct error *error)
{
    if (perf_writer_size(recorder->writer) != old_size) {
        perf_writer_begin_record(recorder->writer, RECORD_FINISHED_ROUND, 0);
        perf_writer_end_record(recorder->writer, NULL);
    }
    return recorder->records.failed ? FAIL_MEMORY(error) : perf_writer_flush(recorder->writer, error);
}

static void schedule_flush(struct recorder *recorder)
{
    uint64_t now = monotonic_ns();
    recorder->next_flush_time = now + MIN(recorder->flush_period, UINT64_MAX - now);
}

/* A CoreSight ETR or ETF hands over its trace only when all the CPUs that share it stop tracing, so tracing
 * is paused regularly. The driver measures the free room in the AUX area when it starts again. So an area
 * that is over a quarter full is emptied first, although that lengthens the pause. */
static void flush_sink(struct recorder *recorder)
{
    evsel_enable(&recorder->evlist.trace, false);
    VEC_EACH (ring, &recorder->evlist.rings)
        if (ring_peek_trace(ring).size > ring->aux_size / 4)
            drain_trace(recorder, ring);
    mark_pause(recorder, PERF_AUX_FLAG_COLLISION);
    evsel_enable(&recorder->evlist.trace, true);
    recorder->flushes++;
    schedule_flush(recorder);
}

static void stop_tracing(struct recorder *recorder)
{
    evsel_enable(&recorder->evlist.trace, false);
    recorder->is_tracing = false;
}

/* Windows keep to their period, and one that the recorder is too late for is left out. */
static void plan_window(struct recorder *recorder)
{
    uint64_t now = monotonic_ns(), start = recorder->next_window ? MIN(recorder->next_window, now) : now;
    recorder->next_window = now - (now - start) % recorder->every + recorder->every;
    recorder->next_edge = now + recorder->window;
}

static bool follow_duty_cycle(struct recorder *recorder, struct error *error)
{
    if (monotonic_ns() < recorder->next_edge)
        return true;
    if (!recorder->is_tracing)
        return recorder_start(recorder, error);
    stop_tracing(recorder);
    recorder->next_edge = recorder->next_window;
    return true;
}

/* Hits that come while a snapshot is delayed share it. */
static bool follow_trigger(struct recorder *recorder, struct error *error)
{
    if (!trigger_finish_round(&recorder->trigger, &recorder->evlist, error))
        return false;
    uint64_t now = monotonic_ns();
    if (recorder->trigger.hits != recorder->saved_hits && recorder->snapshot_time == UINT64_MAX)
        recorder->snapshot_time = now + MIN(recorder->trigger_delay, UINT64_MAX - 1 - now);
    if (now < recorder->snapshot_time)
        return true;
    recorder->snapshot_time = UINT64_MAX;
    recorder->saved_hits = recorder->trigger.hits;
    return recorder_snapshot(recorder, error);
}

bool recorder_drain(struct recorder *recorder, struct error *error)
{
    uint64_t old_size = perf_writer_size(recorder->writer);
    if (!follow_duty_cycle(recorder, error))
        return false;
    if (recorder->is_tracing && monotonic_ns() >= recorder->next_flush_time)
        flush_sink(recorder);
    VEC_EACH (ring, &recorder->evlist.rings)
        drain_ring(recorder, ring);
    if (!follow_trigger(recorder, error))
        return false;
    bool is_armed;
    return end_round(recorder, old_size, error) &&
           (!recorder->has_new_mappings || recorder_arm_trigger(recorder, &is_armed, error));
}

static bool recorder_is_full(const struct recorder *recorder)
{
    return recorder->result.snapshots >= recorder->max_snapshots;
}

bool recorder_snapshot(struct recorder *recorder, struct error *error)
{
    assert(recorder->is_snapshot);
    if (recorder_is_full(recorder))
        return true;
    uint64_t old_size = perf_writer_size(recorder->writer), saved = 0;
    evsel_enable(&recorder->evlist.trace, false);
    VEC_EACH (ring, &recorder->evlist.rings)
        saved += drain_trace(recorder, ring);
    if (recorder->is_tracing)
        mark_pause(recorder, 0);
    evsel_enable(&recorder->evlist.trace, recorder->is_tracing);
    recorder->result.snapshots += saved > 0;
    return end_round(recorder, old_size, error);
}

bool recorder_arm_trigger(struct recorder *recorder, bool *is_armed, struct error *error)
{
    recorder->has_new_mappings = false;
    bool ok = trigger_arm(&recorder->trigger, &recorder->evlist, error);
    *is_armed = !recorder->trigger.waiting.count;
    return ok;
}

bool recorder_start(struct recorder *recorder, struct error *error)
{
    bool waits_for_exec = recorder->evlist.target.starts_at_exec && !recorder->has_started;
    if (recorder->has_started && !recorder->is_tracing)
        mark_pause(recorder, 0);
    recorder->is_tracing = recorder->has_started = true;
    schedule_flush(recorder);
    if (!waits_for_exec && !evsel_enable(&recorder->evlist.trace, true))
        return FAIL_ERRNO(error, "cannot start tracing");
    if (recorder->every)
        plan_window(recorder);
    return true;
}

bool recorder_stop(struct recorder *recorder, struct error *error)
{
    stop_tracing(recorder);
    recorder->next_edge = UINT64_MAX;
    return recorder_drain(recorder, error);
}

bool recorder_wait(struct recorder *recorder, int descriptor, uint64_t nanoseconds)
{
    struct pollfd *polled = recorder->polled.items;
    VEC_EACH (trace, &recorder->evlist.trace.descriptors)
        *polled++ = (struct pollfd){.fd = trace->has_hung_up ? -1 : trace->number, .events = POLLIN};
    *polled = (struct pollfd){.fd = descriptor, .events = POLLIN};
    uint64_t now = monotonic_ns(), wait = MIN(nanoseconds, LONGEST_WAIT);
    uint64_t due = recorder_is_full(recorder) ? now : MIN(recorder->snapshot_time, recorder->next_edge);
    wait = MIN(wait, due - MIN(now, due));
    if (recorder->is_tracing)
        wait = MIN(wait, recorder->next_flush_time - MIN(now, recorder->next_flush_time));
    ppoll(recorder->polled.items, recorder->polled.count, &(struct timespec){.tv_nsec = (long)wait}, NULL);
    polled = recorder->polled.items;
    bool has_live_thread = false;
    VEC_EACH (trace, &recorder->evlist.trace.descriptors) {
        trace->has_hung_up |= (polled++)->revents & POLLHUP;
        has_live_thread |= !trace->has_hung_up;
    }
    return has_live_thread && !recorder_is_full(recorder);
}

/* Only the absence of HW_ID records shows that the kernel has fixed trace IDs. */
static void warn_of_reserved_ids(struct recorder *recorder)
{
    AUTO(buffer_free) struct buffer cpus = {0};
    if (recorder->has_dynamic_ids || !recorder->evlist.setup.needs_flushing || !recorder->result.trace_size)
        return;
    VEC_EACH (cpu, &recorder->evlist.setup.cpus)
        if (fixed_trace_id(*cpu) < FIRST_TRACE_ID || fixed_trace_id(*cpu) > LAST_TRACE_ID)
            buffer_printf(&cpus, "%s%d", cpus.size ? "," : "", *cpu);
    if (cpus.size)
        warnings_add(&recorder->result.warnings,
                     "this kernel gives reserved trace IDs to CPUs %s, so their trace may be lost; keep the "
                     "program off them with taskset, or use Linux 6.3 or later",
                     buffer_text(&cpus));
}

/* A thread's ring buffer wants an ID for every CPU. The driver passes over those that get none, in silence.
 */
static void warn_of_exhausted_ids(struct recorder *recorder)
{
    const cpu_list *cpus = &recorder->evlist.setup.cpus;
    if (recorder->has_one_id_pool && recorder->evlist.target.per_thread && cpus->count > LAST_TRACE_ID)
        warnings_add(&recorder->result.warnings,
                     "this kernel has only %d trace IDs, so what ran on CPU %d and above is not traced; keep "
                     "the program off them with taskset, or use Linux 6.12 or later",
                     LAST_TRACE_ID, cpus->items[LAST_TRACE_ID]);
}

static void add_closing_warnings(struct recorder *recorder)
{
    struct buffer *warnings = &recorder->result.warnings;
    uint64_t losses = recorder->result.losses;
    if (!recorder->result.trace_size && losses)
        warnings_add(warnings,
                     "the driver could not start tracing: the sink may be busy, or an option or filter "
                     "too much for the trace unit; see dmesg");
    else if (!recorder->result.trace_size)
        warnings_add(warnings,
                     "no trace was produced: nothing ran in the traced modes, CPUs and ranges, or the "
                     "hardware is held by a debugger or a hypervisor");
    else if (losses)
        warnings_add(warnings,
                     "trace was lost %s time%s; use a larger ring (-m ,64M), a filter or a faster disk",
                     number_grouped(losses).text, plural(losses));
    warn_of_reserved_ids(recorder);
    warn_of_exhausted_ids(recorder);
    if (recorder->trigger.unwatched_sites)
        warnings_add(warnings,
                     "calls of %s from %s place%s were not timed, as there are too few hardware breakpoints",
                     recorder->trigger.spec.function, number_grouped(recorder->trigger.unwatched_sites).text,
                     plural(recorder->trigger.unwatched_sites));
    if (recorder->lost_records)
        warnings_add(warnings, "%s records of threads and mappings were lost; use a larger ring (-m 8M)",
                     number_grouped(recorder->lost_records).text);
    if (recorder->flushes)
        warnings_add(warnings,
                     "tracing was paused %s time%s to empty the sink, and misses what ran meanwhile",
                     number_grouped(recorder->flushes).text, plural(recorder->flushes));
    if (recorder->trigger.spec.function && !recorder->trigger.hits)
        warnings_add(warnings, TRIGGER_MISSED_WARNING, recorder->trigger.spec.function,
                     recorder->trigger.evsel.ids.count ? "hit" : "found");
}

bool recorder_add_ending(struct recorder *recorder, struct ending ending, struct error *error)
{
    return endings_add(&recorder->endings, ending) || FAIL_MEMORY(error);
}

bool recorder_close(struct recorder *recorder, struct record_result *result, struct error *error)
{
    struct error later;
    bool ok = recorder_stop(recorder, error) &&
              (!recorder->is_snapshot || (recorder->trigger.hits && recorder->snapshot_time == UINT64_MAX) ||
               recorder_snapshot(recorder, error));
    if (ok)
        add_closing_warnings(recorder);
    endings_write(&recorder->endings, perf_writer_feature(recorder->writer, FEATURE_ENDINGS));
    *result = recorder->result;
    result->crash = endings_first_crash(&recorder->endings);
    result->file_size = perf_writer_size(recorder->writer);
    recorder->result.warnings = (struct buffer){0};
    ok &= perf_writer_finish(recorder->writer, ok ? error : &later);
    recorder_free(recorder);
    return ok;
}
