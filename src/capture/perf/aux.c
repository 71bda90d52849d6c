#include "capture/perf/aux.h"

#include "proto/pt/packet.h"

/* The cost of a ring includes the stream that is made from it. */
enum { RING_COST = 2048, MAX_CPUS = 1 << 16 };

static struct aux_ring *ring_for(struct perf_aux *aux, struct capture *capture, int32_t cpu, int32_t tid)
{
    uint64_t number = map_get(&aux->ring_numbers, aux_ring_key(cpu, tid));
    if (number)
        return &aux->rings.items[number - 1];
    if (!capture_charge(capture, RING_COST))
        return NULL;
    bool is_added =
        VEC_PUSH(&aux->rings, (struct aux_ring){.cpu = MAX(cpu, -1), .tid = cpu >= 0 ? -1 : tid}) &&
        map_add(&aux->ring_numbers, aux_ring_key(cpu, tid), aux->rings.count);
    return or_memory_error(is_added ? VEC_LAST(&aux->rings) : NULL, capture->error);
}

static bool add_buffer(struct perf_aux *aux, struct capture *capture, struct perf_record *record)
{
    struct cursor *in = &record->body;
    struct auxtrace_buffer buffer = {
        .size = record->payload.size, .file = record->payload.file, .file_offset = record->payload.offset};
    cursor_u64(in); /* the size, which the scanner has checked */
    buffer.offset = cursor_u64(in);
    buffer.reference = cursor_u64(in);
    cursor_u32(in); /* the index of the ring */
    int32_t tid = (int32_t)cursor_u32(in), cpu = (int32_t)cursor_u32(in);
    struct aux_ring *ring = ring_for(aux, capture, cpu, tid);
    aux->buffer_count++;
    aux->ownerless_buffers += tid <= 0;
    aux->thread_buffers += cpu == -1;
    aux->cpu_buffers += cpu >= 0 && cpu < MAX_CPUS;
    return ring && (!buffer.size || VEC_PUSH(&ring->buffers, buffer) || FAIL_MEMORY(capture->error));
}

static bool add_aux_record(struct perf_aux *aux, struct perf_record *record)
{
    struct cursor in = record->body;
    uint64_t offset = cursor_u64(&in), size = cursor_u64(&in), flags = cursor_u64(&in);
    struct aux_record added = {offset, size, flags, record->time, record->cpu, record->tid};
    return in.overrun ||
           (aux_record_is_pause(record) ? VEC_PUSH(&aux->pauses, added) : VEC_PUSH(&aux->records, added));
}

bool perf_aux_add(struct perf_aux *aux, struct capture *capture, struct perf_record *record)
{
    switch (record->type) {
    case RECORD_AUXTRACE_INFO:
        /* A file has only one, so a second is another record whose type is damaged. */
        if (aux->kind == AUXTRACE_INTEL_PT || aux->kind == AUXTRACE_CORESIGHT)
            return true;
        aux->kind = (uint32_t)cursor_u64(&record->body);
        aux->info.size = 0;
        buffer_add(&aux->info, record->body.at, MIN(cursor_left(&record->body), UINT16_MAX));
        return !aux->info.failed || FAIL_MEMORY(capture->error);
    case RECORD_AUXTRACE: return add_buffer(aux, capture, record);
    case PERF_RECORD_AUX: return add_aux_record(aux, record) || FAIL_MEMORY(capture->error);
    case RECORD_HW_ID:
        return cursor_left(&record->body) != sizeof(uint64_t) ||
               VEC_PUSH(&aux->hardware_ids, (struct hardware_id){record->cpu, cursor_u64(&record->body)}) ||
               FAIL_MEMORY(capture->error);
    case PERF_RECORD_COMM:
    case PERF_RECORD_ITRACE_START:
        return (map_add(&aux->owners, aux_ring_key(-1, record->tid), 1) &&
                map_add(&aux->owners, aux_ring_key(record->cpu, record->tid), 1)) ||
               FAIL_MEMORY(capture->error);
    default: return true;
    }
}

static int by_owner(const void *left, const void *right)
{
    const struct aux_ring *a = left, *b = right;
    return COMPARE(aux_ring_key(a->cpu, a->tid), aux_ring_key(b->cpu, b->tid));
}

uint64_t aux_ring_announced_end(const struct aux_ring *ring)
{
    return ring->records.count ? VEC_LAST(&ring->records)->offset + VEC_LAST(&ring->records)->size : 0;
}

uint64_t aux_ring_offset_after(const struct aux_ring *ring, const struct auxtrace_buffer *buffer)
{
    return buffer < VEC_LAST(&ring->buffers) ? buffer[1].offset : aux_ring_announced_end(ring);
}

/* A buffer is padded to 8 bytes. The next buffer's offset, or the end of the last AUX record, tells by how
 * much. */
static void trim_padding(struct aux_ring *ring)
{
    VEC_EACH (buffer, &ring->buffers) {
        uint64_t end = aux_ring_offset_after(ring, buffer);
        if (end > buffer->offset && round_up(end - buffer->offset, 8) == buffer->size)
            buffer->size = end - buffer->offset;
    }
}

enum { COMPARED_SIZE = 1 << 16, MAX_PADDING = 7, HOLE_SIZE = 16 };

struct overlap {
    bool is_found;
    uint64_t size, padding; /* `padding` ends the earlier snapshot, and is not part of the overlap */
};

/* How many bytes the two snapshots would share, going by the offsets in the file. Those may have wrapped at
 * the ring's size, which is a power of two. */
static uint64_t possible_overlap(uint64_t earlier_end, const struct auxtrace_buffer *later)
{
    uint64_t size = earlier_end - later->offset;
    bool may_be_whole_ring = count_bits(later->size) == 1;
    return earlier_end > later->offset && may_be_whole_ring ? (size - 1) % later->size + 1 : size;
}

/* The offsets only suggest an overlap, so the bytes are compared, for each possible amount of padding. */
static bool find_overlap(const struct auxtrace_buffer *earlier, const struct auxtrace_buffer *later,
                         struct overlap *overlap, struct error *error)
{
    AUTO(buffer_free) struct buffer tail = {0}, head = {0};
    uint64_t tail_size = MIN(earlier->size, COMPARED_SIZE);
    if (!file_read_into(earlier->file, earlier->file_offset + earlier->size - tail_size, tail_size, &tail,
                        error))
        return false;
    for (uint64_t padding = 0; padding <= MAX_PADDING && padding < tail_size; padding++) {
        uint64_t size = possible_overlap(earlier->offset + earlier->size - padding, later),
                 compared = MIN(size, tail_size - padding);
        if (padding && tail.bytes[tail_size - padding])
            break;
        if (size > later->size)
            continue;
        head.size = 0;
        if (!file_read_into(later->file, later->file_offset + size - compared, compared, &head, error))
            return false;
        if (memcmp(head.bytes, tail.bytes + tail_size - padding - compared, compared) == 0) {
            *overlap = (struct overlap){true, size, padding};
            break;
        }
    }
    return true;
}

/* In snapshot mode the ring overwrites itself, and the recorder saves all of it at each signal. A snapshot
 * therefore begins with the end of the one before, unless the ring has wrapped completely since. This drops
 * the repeated bytes and makes the offsets rise, with a hole wherever trace was lost. It drops the AUX
 * records if the new offsets no longer match theirs. Intel PT's never match, as they are wrapped in snapshot
 * mode. */
static bool join_snapshots(struct aux_ring *ring, bool is_pt, struct error *error)
{
    bool has_moved = false;
    struct auxtrace_buffer previous = {0}; /* as the file has it */
    size_t kept = 0;
    VEC_EACH (entry, &ring->buffers) {
        struct auxtrace_buffer buffer = *entry, *last = kept ? &ring->buffers.items[kept - 1] : NULL;
        struct overlap overlap = {0};
        if (!buffer.size)
            continue;
        if (last && !find_overlap(&previous, &buffer, &overlap, error))
            return false;
        previous = buffer;
        if (last && overlap.is_found) {
            last->size -= MIN(overlap.padding, last->size);
            buffer.offset = last->offset + last->size;
            buffer.file_offset += overlap.size;
            buffer.size -= overlap.size;
        } else if (last) {
            buffer.offset = MAX(buffer.offset, last->offset + last->size + HOLE_SIZE);
        }
        has_moved |= buffer.offset != previous.offset + overlap.size;
        if (buffer.size)
            ring->buffers.items[kept++] = buffer;
    }
    ring->buffers.count = kept;
    if (has_moved || is_pt)
        VEC_FREE(&ring->records);
    return true;
}

static uint64_t info_word(const struct perf_aux *aux, size_t index)
{
    return index < aux->info.size / sizeof(uint64_t) ? load64(aux->info.bytes + index * sizeof(uint64_t)) : 0;
}

/* Returns how many bytes of a sample, from its first sync point on, come before the end of the last one. A
 * PSB+ holds the time, so it is in both only if they overlap. Events may differ in the size of their samples,
 * so the later one may also reach further back. */
static size_t repeated_size(const struct buffer *earlier, const uint8_t *bytes, size_t size)
{
    enum { PSB_AND_TSC_SIZE = PT_PSB_SIZE + 8 };
    const uint8_t *whole =
        earlier->size < PSB_AND_TSC_SIZE ? NULL : memmem(bytes, size, earlier->bytes, earlier->size);
    if (whole)
        return (size_t)(whole - bytes) + earlier->size;
    for (size_t at = 0; at + PSB_AND_TSC_SIZE <= earlier->size; at++) {
        size_t rest = earlier->size - at;
        if (rest <= size && load64(earlier->bytes + at) == load64(bytes) &&
            memcmp(earlier->bytes + at, bytes, rest) == 0)
            return rest;
    }
    return 0;
}

bool perf_aux_add_sample(struct perf_aux *aux, struct capture *capture, const struct perf_record *sample)
{
    const uint8_t *start = memmem(sample->body.at, cursor_left(&sample->body), pt_psb, PT_PSB_SIZE);
    if (aux->kind != AUXTRACE_INTEL_PT || !cursor_left(&sample->body))
        return true;
    if (!start) {
        capture_warn(capture, "the trace of some samples holds no sync point, and is skipped; record with "
                              "larger samples, or psb_period=0");
        return true;
    }
    struct aux_ring *ring =
        ring_for(aux, capture, info_word(aux, PT_INFO_PER_CPU) ? sample->cpu : -1, sample->tid);
    if (!ring ||
        (!aux->sampled_trace && !(aux->sampled_trace = capture_add_temporary(capture, capture->path))))
        return false;
    size_t size = (size_t)(sample->body.end - start),
           repeated = repeated_size(&ring->last_sample, start, size);
    struct auxtrace_buffer buffer = {aux_ring_announced_end(ring) + (repeated ? 0 : HOLE_SIZE),
                                     size - repeated, .file = aux->sampled_trace,
                                     .file_offset = aux->sampled_trace->size};
    ring->last_sample.size = 0;
    buffer_add(&ring->last_sample, start, size);
    if (!buffer.size)
        return true;
    struct aux_record record = {buffer.offset, buffer.size, 0, sample->time, sample->cpu, sample->tid};
    return ((VEC_PUSH(&ring->buffers, buffer) && VEC_PUSH(&ring->records, record)) ||
            FAIL_MEMORY(capture->error)) &&
           file_append(aux->sampled_trace, start + repeated, buffer.size, capture->error);
}

const struct perf_attr *perf_aux_attr(const struct perf_aux *aux, const struct perf_file *perf)
{
    uint64_t type = aux->kind == AUXTRACE_INTEL_PT ? info_word(aux, PT_INFO_PMU_TYPE)
                                                   : info_word(aux, ETM_INFO_PMU_AND_COUNT) >> 32;
    VEC_EACH (attr, &perf->attrs)
        if (attr->type == type)
            return attr;
    return NULL;
}

/* An AUX record that names neither a CPU nor a thread can be used only if there is just one ring. */
static bool assign_records(struct perf_aux *aux, struct capture *capture)
{
    bool is_per_thread = aux->rings.count && aux->thread_buffers >= aux->cpu_buffers;
    VEC_EACH (record, &aux->records) {
        int32_t cpu = is_per_thread ? -1 : record->cpu;
        bool is_unnamed = cpu < 0 && (record->tid < 0 || (aux->rings.count && !is_per_thread));
        if (is_unnamed && aux->rings.count != 1)
            continue;
        struct aux_ring *ring = is_unnamed ? aux->rings.items : ring_for(aux, capture, cpu, record->tid);
        if (!ring || !(VEC_PUSH(&ring->records, *record) || FAIL_MEMORY(capture->error)))
            return false;
    }
    VEC_FREE(&aux->records);
    return true;
}

bool perf_aux_finish(struct perf_aux *aux, struct perf_file *perf)
{
    bool is_snapshot = info_word(aux, aux->kind == AUXTRACE_INTEL_PT ? PT_INFO_SNAPSHOT : ETM_INFO_SNAPSHOT);
    aux->traces_cpus = 2 * aux->ownerless_buffers > aux->buffer_count;
    /* The kernel's records are about the ring that the samples were copied from. */
    if (!perf->samples_trace && !assign_records(aux, perf->capture))
        return false;
    VEC_EACH (ring, &aux->rings) {
        ring->is_snapshot = is_snapshot;
        ring->is_confirmed = map_get(&aux->owners, aux_ring_key(ring->cpu, ring->tid));
    }
    if (!is_snapshot && !aux->sampled_trace && !perf_recover_rings(aux, perf))
        return false;
    size_t kept = 0;
    VEC_EACH (ring, &aux->rings) {
        buffer_free(&ring->last_sample);
        if (ring->buffers.count || ring->records.count)
            aux->rings.items[kept++] = *ring;
        else
            VEC_FREE(&ring->buffers);
    }
    aux->rings.count = kept;
    VEC_SORT(&aux->rings, by_owner);
    VEC_EACH (ring, &aux->rings) {
        ring->format = ring->records.count ? ring->records.items->flags & AUX_FLAG_RAW_FORMAT : 0;
        if (!is_snapshot)
            trim_padding(ring);
        else if (!join_snapshots(ring, aux->kind == AUXTRACE_INTEL_PT, perf->error))
            return false;
        ring->only_thread = ring->records.count ? ring->records.items->tid : -1;
        VEC_EACH (record, &ring->records)
            ring->only_thread = record->tid == ring->only_thread ? record->tid : -1;
    }
    return true;
}

void perf_aux_free(struct perf_aux *aux)
{
    VEC_EACH (ring, &aux->rings) {
        VEC_FREE(&ring->buffers);
        VEC_FREE(&ring->records);
        buffer_free(&ring->last_sample);
    }
    VEC_FREE(&aux->rings);
    VEC_FREE(&aux->pauses);
    VEC_FREE(&aux->records);
    VEC_FREE(&aux->hardware_ids);
    map_free(&aux->ring_numbers);
    map_free(&aux->owners);
    buffer_free(&aux->info);
}

struct stream *perf_add_stream(struct capture *capture, int32_t cpu, int32_t tid)
{
    const char *name = cpu >= 0 ? capture_text(capture, "cpu%d", cpu) : capture_text(capture, "tid%d", tid);
    return capture_add_stream(capture, name, cpu, tid);
}
