/* Makes streams from the Intel PT in a perf.data, one for each ring. PT continues seamlessly from one
 * AUXTRACE buffer to the next, so a ring's buffers form one segment until trace is lost: where the offsets
 * jump, or where an AUX record says that the ring was full. The layout of the AUXTRACE_INFO record is that of
 * perf's intel-pt.h. */
#include "capture/perf/aux.h"
#include "proto/pt/packet.h"

struct ring_loader {
    struct capture *capture;
    struct stream *stream;
    const struct source *source;
    const struct aux_record *record, *records_end; /* the AUX records that are still ahead */
    uint64_t offset;                               /* in the ring, of the stream's end */
    const struct perf_aux *aux;
    bool follows_pause; /* the recorder paused tracing at the stream's end */
};

static void mark_pause(struct stream *stream)
{
    if (stream->segments.count)
        VEC_LAST(&stream->segments)->ends_in_pause = true;
}

/* A segment can begin only with a PSB, and a processor need not send one when tracing is turned on again. The
 * decoder then finds the pause by itself; see enum pause_placing. */
static void cut_at_pause(struct ring_loader *loader, const struct auxtrace_buffer *buffer, uint64_t end)
{
    uint8_t bytes[4 * PT_PSB_SIZE] = {0};
    size_t size = (size_t)MIN(end - loader->offset, sizeof bytes), at = 0;
    file_read(buffer->file, buffer->file_offset + (loader->offset - buffer->offset), bytes, size,
              &(struct error){0});
    while (at < size && !bytes[at])
        at++;
    if (size - at >= PT_PSB_SIZE && memcmp(bytes + at, pt_psb, PT_PSB_SIZE) == 0)
        mark_pause(loader->stream);
    loader->follows_pause = false;
}

static void append(struct ring_loader *loader, const struct auxtrace_buffer *buffer, uint64_t end)
{
    struct stream *stream = loader->stream;
    struct error *error = loader->capture->error;
    if (end <= loader->offset)
        return;
    if (loader->follows_pause)
        cut_at_pause(loader, buffer, end);
    const struct segment *last = stream->segments.count ? VEC_LAST(&stream->segments) : NULL;
    bool continues = last && !last->ends_in_loss && !last->ends_in_pause;
    uint64_t from = buffer->file_offset + (loader->offset - buffer->offset);
    loader->capture->lacks_memory |=
        !(continues || stream_begin_segment(stream, loader->source, false, error)) ||
        !stream_append(stream, buffer->file, from, end - loader->offset, error);
    loader->offset = end;
}

static void mark_loss(struct stream *stream)
{
    if (stream->segments.count)
        VEC_LAST(&stream->segments)->ends_in_loss = true;
}

/* A loss that comes before any trace gets an empty segment. */
static void mark_reported_loss(struct ring_loader *loader)
{
    struct stream *stream = loader->stream;
    if (!stream->segments.count)
        loader->capture->lacks_memory |=
            !stream_begin_segment(stream, loader->source, false, loader->capture->error);
    mark_loss(stream);
}

/* Whether the recorder paused tracing between an AUX record and the next. */
static bool precedes_pause(const struct ring_loader *loader, const struct aux_record *record)
{
    const struct perf_aux *aux = loader->aux;
    return aux->pauses.count && record->time && record + 1 < loader->records_end &&
           record[1].time > record->time &&
           VEC_COUNT_UP_TO(&aux->pauses, time, record[1].time - 1) >
               VEC_COUNT_UP_TO(&aux->pauses, time, record->time - 1);
}

static void add_aux_time(struct ring_loader *loader, uint64_t end, const struct aux_record *record)
{
    struct aux_time time = {end, record->time, record->tid};
    loader->capture->lacks_memory |= !VEC_PUSH(&loader->stream->aux_times, time);
}

/* Trace after the last complete AUX record belongs to the next record, whose end the file lacks. If there is
 * no such record, the trace is attributed to the ring's only thread. */
static void time_the_rest(struct ring_loader *loader, const struct aux_ring *ring)
{
    const struct stream *stream = loader->stream;
    struct aux_record rest = {.time = UINT64_MAX - 1, .tid = ring->only_thread};
    bool is_timed = stream->aux_times.count && VEC_LAST(&stream->aux_times)->end == stream_size(stream);
    if (ring->records.count && !is_timed)
        add_aux_time(loader, stream_size(stream),
                     loader->record < loader->records_end ? loader->record : &rest);
}

static void add_buffer(struct ring_loader *loader, const struct auxtrace_buffer *buffer)
{
    struct stream *stream = loader->stream;
    uint64_t end = auxtrace_end(buffer);
    if (buffer->offset != loader->offset)
        (stream->is_sampled ? mark_pause : mark_loss)(stream);
    loader->offset = buffer->offset;
    for (; loader->record < loader->records_end; loader->record++) {
        const struct aux_record *record = loader->record;
        uint64_t record_end = record->offset + record->size;
        if (record_end > end)
            break;
        if (record_end < loader->offset) {
            if (record->flags & AUX_FLAGS_OF_LOSS)
                mark_reported_loss(loader);
            continue;
        }
        add_aux_time(loader, stream_size(stream) + (record_end - loader->offset), record);
        if (record->flags & AUX_FLAGS_OF_LOSS) {
            append(loader, buffer, record_end);
            mark_reported_loss(loader);
        } else if (precedes_pause(loader, record)) {
            append(loader, buffer, record_end);
            loader->follows_pause = true;
        }
    }
    append(loader, buffer, end);
}

static bool add_ring(struct capture *capture, const struct aux_ring *ring, struct pt_config config,
                     bool has_tsc, const struct perf_aux *aux)
{
    bool is_sampled = aux->sampled_trace;
    config.tsc_reference = !ring->buffers.count ? 0
                           : is_sampled         ? time_to_ticks(&capture->time, ring->records.items->time)
                                                : ring->buffers.items[0].reference;
    struct source source = pt_source(&config);
    struct ring_loader loader = {
        .capture = capture,
        .stream = perf_add_stream(capture, ring->cpu, ring->tid),
        .source = capture_copy(capture, &source, sizeof source),
        .record = ring->records.items,
        .records_end = ring->records.count ? VEC_LAST(&ring->records) + 1 : ring->records.items,
        .aux = aux,
    };
    if (!loader.stream || !loader.source)
        return false;
    loader.stream->has_clock = has_tsc;
    loader.stream->is_sampled = is_sampled;
    VEC_EACH (buffer, &ring->buffers)
        add_buffer(&loader, buffer);
    time_the_rest(&loader, ring);
    if (is_sampled)
        mark_pause(loader.stream);
    for (; loader.record < loader.records_end; loader.record++) {
        if (loader.record->flags & AUX_FLAGS_OF_LOSS)
            mark_reported_loss(&loader);
        else if (loader.record->size && !(loader.record->flags & PERF_AUX_FLAG_OVERWRITE))
            mark_loss(loader.stream);
    }
    return true;
}

/* perf writes "GenuineIntel,FAMILY,MODEL,STEP", or the same with dashes and the model in hex. */
static uint32_t recorded_errata(const struct perf_file *perf)
{
    const char *id = perf_file_string(perf, FEATURE_CPU_ID), *separator = strpbrk(id, ",-");
    char *end;
    unsigned long family = separator ? strtoul(separator + 1, &end, 10) : 0;
    return family && *end
               ? pt_errata_of((unsigned)family, (unsigned)strtoul(end + 1, NULL, *end == '-' ? 16 : 10))
               : 0;
}

/* The text of the address filters follows the fixed words. Few traces depend on the filters, so a text that
 * cannot be parsed only gets a warning. */
static void read_filters(struct capture *capture, const struct buffer *info, uint64_t length,
                         struct pt_config *config)
{
    struct cursor in = cursor_over(info->bytes, info->size);
    cursor_take(&in, PT_INFO_WORDS * sizeof(uint64_t));
    const char *text = capture_text(capture, "%.*s", (int)MIN(length, cursor_left(&in)), (const char *)in.at);
    if (!parse_address_filters(capture, text, config->filters, &config->filter_count))
        capture_warn(capture, "its address filters are ignored: %s", capture->error->message);
}

bool perf_load_pt(const struct perf_file *perf, const struct perf_aux *aux)
{
    struct capture *capture = perf->capture;
    uint64_t info[PT_INFO_WORDS] = {0};
    if (aux->info.size <= PT_INFO_PER_CPU * sizeof *info)
        return FAIL_CAPTURE(capture, ": the record that describes the Intel PT trace is too short");
    memcpy(info, aux->info.bytes, MIN(sizeof info, aux->info.size));
    const struct perf_attr *attr = perf_aux_attr(aux, perf);
    if (!attr)
        return FAIL_CAPTURE(capture, ": no event belongs to the Intel PT trace, so its options are unknown");

    uint64_t period_mask = info[PT_INFO_MTC_PERIOD_MASK];
    struct pt_config config = {
        .errata = recorded_errata(perf),
        .no_return_compression = attr->config & info[PT_INFO_NORETCOMP_MASK],
        .mtc_period = period_mask ? (attr->config & period_mask) >> lowest_bit(period_mask) & 15 : 0,
        .tsc_per_ctc_numerator = (uint32_t)info[PT_INFO_TSC_PER_CTC_NUMERATOR],
        .tsc_per_ctc_denominator = (uint32_t)info[PT_INFO_TSC_PER_CTC_DENOMINATOR],
        .nominal_ratio = (uint32_t)info[PT_INFO_NOMINAL_RATIO],
    };
    read_filters(capture, &aux->info, info[PT_INFO_FILTER_LENGTH], &config);
    const char *model = capture->options->cpu_model, *filter = capture->options->filter;
    if ((model && !pt_config_set_cpu_model(&config, model, capture->error)) ||
        (filter && !parse_address_filters(capture, filter, config.filters, &config.filter_count)))
        return false;
    capture->time =
        time_conversion_of(info[PT_INFO_TIME_SHIFT], info[PT_INFO_TIME_MULTIPLIER], info[PT_INFO_TIME_ZERO]);
    capture->time.is_known &= info[PT_INFO_HAS_TIME_ZERO] != 0;
    VEC_EACH (ring, &aux->rings)
        if (!add_ring(capture, ring, config, attr->config & info[PT_INFO_TSC_MASK], aux))
            return false;
    return true;
}
