#include "record/live/parts.h"

#include "capture/perf/aux.h"
#include "proto/pt/packet.h"

/* Held trace keeps the sideband since its start alive. Beyond this size, an idle ring gives up its trace, and
 * what it traces next is then lost up to a sync point. */
enum { LARGEST_SIDEBAND = 32 << 20 };

enum { AUX_OFFSET, AUX_SIZE, AUX_FLAGS }; /* the words of an AUX record */

void part_cutter_add_records(struct part_cutter *cutter, struct cursor records, uint64_t sample_type)
{
    cutter->new_size += cursor_left(&records);
    while (cursor_left(&records)) {
        struct record_header header = record_header_of(records);
        struct cursor bytes = cursor_part(&records, MAX(header.size, RECORD_HEADER_SIZE));
        struct perf_record record = {header.type, header.misc, bytes, .pid = -1, .tid = -1, .cpu = -1};
        cursor_take(&record.body, RECORD_HEADER_SIZE);
        if (header.type == RECORD_AUXTRACE_INFO)
            cutter->is_pt = cursor_u32(&record.body) == AUXTRACE_INTEL_PT;
        if (record_has_sample_id(header.type))
            perf_record_take_sample_id(&record, sample_type);
        if (header.type != RECORD_AUXTRACE && header.type != RECORD_FINISHED_ROUND &&
            header.type != PERF_RECORD_SAMPLE)
            record_log_add(header.type == PERF_RECORD_AUX ? &cutter->aux_records : &cutter->sideband, &record,
                           bytes, cutter->part);
    }
}

static struct held_trace *find_ring(const struct part_cutter *cutter, int32_t cpu, int32_t tid)
{
    uint64_t number = map_get(&cutter->ring_numbers, aux_ring_key(cpu, tid));
    return number ? &cutter->rings.items[number - 1] : NULL;
}

static void number_ring(struct part_cutter *cutter, const struct held_trace *ring)
{
    cutter->failed |= !map_add(&cutter->ring_numbers, aux_ring_key(ring->trace.cpu, ring->trace.tid),
                               (uint64_t)(ring - cutter->rings.items) + 1);
}

void part_cutter_add_trace(struct part_cutter *cutter, const struct perf_trace *trace)
{
    struct held_trace *ring = find_ring(cutter, trace->cpu, trace->tid);
    if (!ring && VEC_PUSH(&cutter->rings, (struct held_trace){*trace, .since = cutter->part}))
        number_ring(cutter, ring = VEC_LAST(&cutter->rings));
    for (size_t i = 0; ring && i < COUNT_OF(trace->parts); i++) {
        buffer_add(&ring->bytes, trace->parts[i].iov_base, trace->parts[i].iov_len);
        cutter->new_size += trace->parts[i].iov_len;
        ring->trace.reference = trace->reference;
    }
    cutter->failed |= !ring || ring->bytes.failed;
}

/* The AUX records of a thread's ring name a CPU too. */
static struct held_trace *ring_of_record(const struct part_cutter *cutter, const struct logged_record *record)
{
    struct held_trace *ring = find_ring(cutter, record->fields.cpu, record->fields.tid);
    return ring ? ring : find_ring(cutter, -1, record->fields.tid);
}

static uint64_t end_of_record(const struct record_log *log, const struct logged_record *record)
{
    return logged_word(log, record, AUX_OFFSET) + logged_word(log, record, AUX_SIZE);
}

static uint64_t held_end(const struct held_trace *ring)
{
    return ring->trace.offset + ring->bytes.size;
}

static void cut_at_records(struct part_cutter *cutter)
{
    VEC_EACH (record, &cutter->aux_records.records) {
        struct held_trace *ring = ring_of_record(cutter, record);
        uint64_t end = end_of_record(&cutter->aux_records, record);
        if (ring && end <= held_end(ring))
            ring->cut = MAX(ring->cut, end);
    }
}

/* Returns the size of the PSB+ that begins at `at`, or 0 if no whole one does. */
static size_t psb_plus_size(const struct buffer *bytes, size_t at)
{
    struct pt_packet_context context = {0};
    struct pt_packet packet;
    if (bytes->size - at < PT_PSB_SIZE || load64(bytes->bytes + at) != load64(pt_psb))
        return 0;
    for (size_t end = at; end < bytes->size; end += packet.size) {
        pt_read_packet(&context, 0, bytes->bytes + end, bytes->size - end, &packet);
        if (packet.kind == PT_PSBEND)
            return end + packet.size - at;
        if (packet.kind <= PT_CUT || packet.kind == PT_OVF)
            break;
    }
    return 0;
}

/* Returns how many bytes after the cut belong to this part too. */
static size_t cut_at_psb(struct held_trace *ring)
{
    for (size_t at = ring->bytes.size, size; at-- > 1;) {
        if ((size = psb_plus_size(&ring->bytes, at))) {
            ring->cut = ring->trace.offset + at;
            return size;
        }
    }
    return 0;
}

static uint64_t give_trace(struct part_cutter *cutter, struct held_trace *ring, bool is_last,
                           struct buffer *out)
{
    bool gives_all =
        is_last || (cutter->sideband.bytes.size > LARGEST_SIDEBAND && ring->since + 1 < cutter->part);
    size_t shared = !gives_all && cutter->is_pt && !cutter->is_emulated ? cut_at_psb(ring) : 0;
    ring->cut = gives_all ? held_end(ring) : ring->cut;
    struct perf_trace trace = ring->trace;
    trace.parts[0] = (struct iovec){ring->bytes.bytes, ring->cut - trace.offset + shared};
    trace.parts[1] = (struct iovec){0};
    if (trace.parts[0].iov_len)
        perf_add_trace(out, &trace);
    return trace.parts[0].iov_len;
}

/* A record goes with the end of its range, and is trimmed to what this part has of that. */
static void give_aux_record(struct part_cutter *cutter, struct logged_record *record, bool is_last,
                            struct buffer *out)
{
    const struct record_log *log = &cutter->aux_records;
    const struct held_trace *ring = ring_of_record(cutter, record);
    uint64_t end = end_of_record(log, record), start = logged_word(log, record, AUX_OFFSET);
    bool awaits_trace = ring ? end > ring->cut : end > start && record->part + 1 >= cutter->part;
    if (awaits_trace && !is_last && !(logged_word(log, record, AUX_FLAGS) & AUX_FLAG_PAUSE))
        return;
    start = ring ? MIN(MAX(start, ring->trace.offset), end) : start;
    uint8_t *bytes = log->bytes.bytes + record->at;
    memcpy(bytes + RECORD_HEADER_SIZE, (uint64_t[]){start, end - start}, 2 * sizeof(uint64_t));
    buffer_add(out, bytes, record->size);
    record->is_dropped = true;
}

/* Drops the trace that was given, and the rings that hold no more. Returns the oldest part of which some
 * trace is still held. */
static uint64_t release_trace(struct part_cutter *cutter)
{
    uint64_t oldest = cutter->part;
    size_t kept = 0;
    map_free(&cutter->ring_numbers);
    VEC_EACH (ring, &cutter->rings) {
        struct held_trace rest = {ring->trace,
                                  .since = ring->cut > ring->trace.offset ? cutter->part : ring->since};
        rest.trace.offset = ring->cut;
        if (ring->cut < held_end(ring))
            buffer_add(&rest.bytes, ring->bytes.bytes + (ring->cut - ring->trace.offset),
                       held_end(ring) - ring->cut);
        buffer_free(&ring->bytes);
        cutter->failed |= rest.bytes.failed;
        if (!rest.bytes.size)
            continue;
        cutter->rings.items[kept] = rest;
        number_ring(cutter, &cutter->rings.items[kept++]);
        oldest = MIN(oldest, rest.since);
    }
    cutter->rings.count = kept;
    return oldest;
}

uint64_t part_cutter_cut(struct part_cutter *cutter, const struct perf_writer *writer, bool is_last,
                         struct buffer *out)
{
    uint64_t trace_size = 0;
    perf_writer_begin_copy(writer, out);
    buffer_add(out, cutter->sideband.bytes.bytes, cutter->sideband.bytes.size);
    VEC_EACH (ring, &cutter->rings)
        ring->cut = ring->trace.offset;
    if (cutter->is_emulated || !cutter->is_pt)
        cut_at_records(cutter);
    VEC_EACH (ring, &cutter->rings)
        trace_size += give_trace(cutter, ring, is_last, out);
    VEC_EACH (record, &cutter->aux_records.records)
        give_aux_record(cutter, record, is_last, out);
    perf_writer_end_copy(writer, out);
    record_log_compact(&cutter->aux_records);
    uint64_t oldest = release_trace(cutter);
    /* Trace reaches the recorder later than the records about it do, so those are kept for one more part. */
    record_log_forget_before(&cutter->sideband, oldest ? oldest - 1 : 0);
    cutter->part++;
    cutter->new_size = 0;
    out->failed |= cutter->failed || cutter->sideband.bytes.failed || cutter->aux_records.bytes.failed;
    return trace_size;
}

void part_cutter_free(struct part_cutter *cutter)
{
    VEC_EACH (ring, &cutter->rings)
        buffer_free(&ring->bytes);
    VEC_FREE(&cutter->rings);
    map_free(&cutter->ring_numbers);
    record_log_free(&cutter->sideband);
    record_log_free(&cutter->aux_records);
}
