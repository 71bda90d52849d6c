#include "capture/perf/samples.h"

#include <inttypes.h>

/* The layout of a sample is that in linux/perf_event.h. Older headers lack these bits. */
enum { READ_FORMAT_LOST = 1 << 4, BRANCH_HW_INDEX = 1 << 17, BRANCH_COUNTERS = 1 << 19 };
enum { SAMPLE_WEIGHT_STRUCT = 1 << 24, SAMPLE_PAGE_SIZES = 3 << 22, BRANCH_WORDS = 3 };

static void skip_words(struct cursor *in, uint64_t count)
{
    cursor_take(in, MIN(count, UINT32_MAX) * sizeof(uint64_t));
}

static const struct perf_attr *attr_of_sample(const struct perf_file *perf, struct cursor in)
{
    uint64_t type = perf->attrs.items->sample_type;
    if (!(type & PERF_SAMPLE_IDENTIFIER))
        skip_words(
            &in, count_bits(type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)));
    bool has_id = type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID);
    return perf->attrs.items + (has_id ? map_get(&perf->attr_of_id, cursor_u64(&in) & INT64_MAX) : 0);
}

static void skip_readings(struct cursor *in, uint64_t format)
{
    uint64_t count = format & PERF_FORMAT_GROUP ? cursor_u64(in) : 1;
    skip_words(in, count_bits(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)));
    skip_words(in, count * (1 + count_bits(format & (PERF_FORMAT_ID | READ_FORMAT_LOST))));
}

static void skip_registers(struct cursor *in, uint64_t mask)
{
    if (cursor_u64(in) != PERF_SAMPLE_REGS_ABI_NONE)
        skip_words(in, count_bits(mask));
}

/* The trace is a sample's last field. `in` stands after the period. */
static struct cursor trace_of_sample(const struct perf_attr *attr, struct cursor in)
{
    uint64_t type = attr->sample_type;
    if (type & PERF_SAMPLE_READ)
        skip_readings(&in, attr->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        skip_words(&in, cursor_u64(&in));
    if (type & PERF_SAMPLE_RAW)
        cursor_take(&in, cursor_u32(&in));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_words(&in, cursor_u64(&in) * (BRANCH_WORDS + count_bits(attr->branch_type & BRANCH_COUNTERS)) +
                            count_bits(attr->branch_type & BRANCH_HW_INDEX));
    if (type & PERF_SAMPLE_REGS_USER)
        skip_registers(&in, attr->user_registers);
    uint64_t stack_size = type & PERF_SAMPLE_STACK_USER ? cursor_u64(&in) : 0;
    cursor_take(&in, stack_size);
    skip_words(&in, (stack_size != 0) + count_bits(type & (PERF_SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT |
                                                           PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION)));
    if (type & PERF_SAMPLE_REGS_INTR)
        skip_registers(&in, attr->interrupt_registers);
    skip_words(&in, count_bits(type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP | SAMPLE_PAGE_SIZES)));
    uint64_t size = cursor_u64(&in);
    struct cursor trace = cursor_part(&in, size);
    trace.overrun |= in.overrun;
    return trace;
}

/* Reads the fields up to the period. */
static struct event_sample read_sample(const struct perf_file *perf, const struct perf_attr *attr,
                                       struct cursor *in)
{
    uint64_t type = attr->sample_type;
    struct event_sample sample = {.event = (uint32_t)(attr - perf->attrs.items),
                                  .action = attr->aux_action & AUX_ACTION_PAUSE    ? SAMPLE_PAUSES
                                            : attr->aux_action & AUX_ACTION_RESUME ? SAMPLE_RESUMES
                                                                                   : SAMPLE_PLAIN};
    skip_words(in, count_bits(type & PERF_SAMPLE_IDENTIFIER));
    sample.address = type & PERF_SAMPLE_IP ? cursor_u64(in) : 0;
    sample.tid = type & PERF_SAMPLE_TID ? (int32_t)(cursor_u64(in) >> 32) : -1;
    sample.time = type & PERF_SAMPLE_TIME ? cursor_u64(in) : 0;
    skip_words(in, count_bits(type & (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    sample.cpu = type & PERF_SAMPLE_CPU ? (int32_t)cursor_u64(in) : -1;
    sample.period = type & PERF_SAMPLE_PERIOD ? cursor_u64(in) : 0;
    return sample;
}

bool perf_samples_add(struct perf_file *perf, struct perf_aux *aux, const struct perf_record *record)
{
    if (record->type != PERF_RECORD_SAMPLE || !perf->attrs.count)
        return true;
    struct cursor in = record->body;
    const struct perf_attr *attr = attr_of_sample(perf, in);
    struct event_sample sample = read_sample(perf, attr, &in);
    sample.is_of_guest = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) >= PERF_RECORD_MISC_GUEST_KERNEL;
    if (!in.overrun && !VEC_PUSH(&perf->capture->thread_events.samples, sample))
        return FAIL_MEMORY(perf->error);
    if (!(attr->sample_type & PERF_SAMPLE_AUX))
        return true;
    const struct perf_record trace = {.body = trace_of_sample(attr, in),
                                      .tid = sample.tid,
                                      .cpu = sample.cpu,
                                      .time = sample.time ? sample.time : record->time};
    if (trace.body.overrun)
        capture_warn_of_loss(perf->capture, "a sample is damaged, and its trace is skipped");
    return trace.body.overrun || perf_aux_add_sample(aux, perf->capture, &trace);
}

/* The feature has an entry for each attr, in the same order: the attr again, a name and the ids. */
static bool name_events(const struct perf_file *perf)
{
    struct capture *capture = perf->capture;
    struct cursor in = perf_file_feature(perf, FEATURE_EVENT_NAMES);
    cursor_u32(&in);
    uint32_t attr_size = cursor_u32(&in);
    VEC_EACH (attr, &perf->attrs) {
        cursor_take(&in, attr_size);
        uint32_t id_count = cursor_u32(&in);
        const char *name = perf_read_string(&in);
        skip_words(&in, id_count);
        if (!VEC_PUSH(&capture->thread_events.event_names,
                      name[0] ? capture_text(capture, "%s", name)
                              : capture_text(capture, "event %#" PRIx64 " of type %" PRIu32, attr->config,
                                             attr->type)))
            return false;
    }
    return true;
}

/* Nothing in the trace marks a pause. The recorder's own lie between two AUX records, but only the time can
 * tell where another event made one. */
static enum pause_placing choose_pause_placing(const struct capture *capture)
{
    bool has_clock = capture->sideband.has_trace_clock, has_aux_records = true;
    VEC_EACH (stream, &capture->streams) {
        if (!stream_size(*stream))
            continue;
        has_clock &= (*stream)->has_clock;
        has_aux_records &= (*stream)->aux_times.count > 0;
    }
    VEC_EACH (sample, &capture->thread_events.samples)
        if (sample->action == SAMPLE_PAUSES && !(has_clock && sample->time))
            return PAUSES_UNPLACED;
    if (has_clock || !capture->thread_events.pauses.count)
        return PAUSES_BY_TIME;
    return has_aux_records ? PAUSES_BY_AUX_RECORD : PAUSES_UNPLACED;
}

static enum pause_scope pause_scope_of(const struct perf_aux *aux)
{
    if (!aux->rings.count || aux->rings.items->cpu < 0)
        return PAUSES_THREAD;
    return aux->traces_cpus ? PAUSES_CPU : PAUSES_THREAD_ON_CPU;
}

bool perf_samples_finish(const struct perf_file *perf, const struct perf_aux *aux)
{
    struct thread_events *events = &perf->capture->thread_events;
    const struct perf_attr *attr = perf_aux_attr(aux, perf);
    bool starts_paused = attr && (attr->aux_action & AUX_ACTION_START_PAUSED);
    VEC_EACH (pause, &aux->pauses)
        if (!(pause->flags & AUX_FLAGS_OF_LOSS) &&
            !VEC_PUSH(&events->pauses, (struct trace_pause){0, pause->time}))
            return FAIL_MEMORY(perf->error);
    if ((events->samples.count && !name_events(perf)) ||
        !thread_events_finish(events, pause_scope_of(aux), starts_paused))
        return FAIL_MEMORY(perf->error);
    events->pause_placing = choose_pause_placing(perf->capture);
    if (events->pause_placing == PAUSES_UNPLACED)
        capture_warn(perf->capture, "tracing was paused, and no timestamps say where, so call stacks end "
                                    "wherever it stopped, even for an interrupt or a system call");
    return true;
}
