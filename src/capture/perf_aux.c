#include "capture/perf_aux.h"

static uint64_t ring_key(int32_t cpu, int32_t tid)
{
    return cpu >= 0 ? (uint32_t)cpu : BIT(32) | (uint32_t)tid;
}

static struct aux_ring *ring_for(struct perf_aux *aux, int32_t cpu, int32_t tid)
{
    uint64_t *number = map_at(&aux->ring_numbers, ring_key(cpu, tid));
    if (!number || (!*number && !VEC_PUSH(&aux->rings, (struct aux_ring){.cpu = MAX(cpu, -1),
                                                                         .tid = cpu >= 0 ? -1 : tid})))
        return NULL;
    *number = *number ? *number : aux->rings.count;
    return &aux->rings.items[*number - 1];
}

static bool add_buffer(struct perf_aux *aux, struct perf_record *record)
{
    struct cursor *in = &record->body;
    struct aux_buffer buffer = {
        .size = record->payload_size, .file = record->payload_file, .file_offset = record->payload_offset};
    cursor_u64(in);
    buffer.offset = cursor_u64(in);
    buffer.reference = cursor_u64(in);
    cursor_u32(in);
    int32_t tid = (int32_t)cursor_u32(in), cpu = (int32_t)cursor_u32(in);
    struct aux_ring *ring = ring_for(aux, cpu, tid);
    aux->traces_cpus |= tid <= 0;
    return ring && VEC_PUSH(&ring->buffers, buffer);
}

static bool add_stretch(struct perf_aux *aux, struct perf_record *record)
{
    struct aux_stretch stretch = {.time = record->time, .cpu = record->cpu, .tid = record->tid};
    stretch.offset = cursor_u64(&record->body);
    stretch.size = cursor_u64(&record->body);
    stretch.flags = cursor_u64(&record->body);
    return VEC_PUSH(&aux->stretches, stretch);
}

bool perf_aux_add(struct perf_aux *aux, struct perf_record *record, struct error *error)
{
    switch (record->type) {
    case RECORD_AUXTRACE_INFO:
        aux->kind = (uint32_t)cursor_u64(&record->body);
        aux->info.size = 0;
        buffer_add(&aux->info, record->body.at, cursor_left(&record->body));
        return !aux->info.failed || FAIL_MEMORY(error);
    case RECORD_AUXTRACE: return add_buffer(aux, record) || FAIL_MEMORY(error);
    case PERF_RECORD_AUX: return add_stretch(aux, record) || FAIL_MEMORY(error);
    case RECORD_HW_ID:
        return VEC_PUSH(&aux->hardware_ids, (struct hardware_id){record->cpu, cursor_u64(&record->body)}) ||
               FAIL_MEMORY(error);
    case PERF_RECORD_LOST: aux->has_lost_records = true; return true;
    default: return true;
    }
}

static int by_owner(const void *left, const void *right)
{
    const struct aux_ring *a = left, *b = right;
    return COMPARE(ring_key(a->cpu, a->tid), ring_key(b->cpu, b->tid));
}

/* A buffer is padded to 8 bytes. The next one's offset, or the end of the last stretch, tells by how much. */
static void trim_padding(struct aux_ring *ring)
{
    const struct aux_stretch *last = ring->stretches.count ? VEC_LAST(&ring->stretches) : NULL;
    VEC_EACH (buffer, &ring->buffers) {
        uint64_t end = buffer < VEC_LAST(&ring->buffers) ? buffer[1].offset
                       : last                            ? last->offset + last->size
                                                         : 0;
        if (end > buffer->offset && round_up(end - buffer->offset, 8) == buffer->size)
            buffer->size = end - buffer->offset;
    }
}

static uint64_t info_word(const struct perf_aux *aux, size_t index)
{
    return index < aux->info.size / sizeof(uint64_t) ? load64(aux->info.bytes + index * sizeof(uint64_t)) : 0;
}

const struct perf_attr *perf_aux_attr(const struct perf_aux *aux, const struct perf_file *perf)
{
    return perf_file_attr_of_type(perf, aux->kind == AUXTRACE_INTEL_PT
                                            ? info_word(aux, PT_INFO_PMU_TYPE)
                                            : info_word(aux, ETM_INFO_PMU_AND_COUNT) >> 32);
}

static bool finish_ring(const struct perf_aux *aux, struct aux_ring *ring, struct error *error)
{
    bool is_pt = aux->kind == AUXTRACE_INTEL_PT, has_moved = false;
    ring->format = ring->stretches.count ? ring->stretches.items->flags & AUX_FLAG_RAW_FORMAT : 0;
    ring->is_snapshot = info_word(aux, is_pt ? PT_INFO_SNAPSHOT : ETM_INFO_SNAPSHOT);
    if (!ring->is_snapshot) {
        trim_padding(ring);
        return true;
    }
    if (!aux_ring_join_snapshots(ring, &has_moved, error))
        return false;
    /* Intel PT's records give only places in the ring. */
    if (has_moved || is_pt)
        VEC_FREE(&ring->stretches);
    return true;
}

bool perf_aux_finish(struct perf_aux *aux, struct error *error)
{
    bool is_per_thread = aux->rings.count && aux->rings.items[0].cpu < 0;
    VEC_EACH (stretch, &aux->stretches) {
        int32_t cpu = is_per_thread ? -1 : stretch->cpu;
        bool is_unnamed = cpu < 0 && (stretch->tid < 0 || (aux->rings.count && !is_per_thread));
        if (is_unnamed && aux->rings.count != 1)
            continue;
        struct aux_ring *ring = is_unnamed ? aux->rings.items : ring_for(aux, cpu, stretch->tid);
        if (!ring || !VEC_PUSH(&ring->stretches, *stretch))
            return FAIL_MEMORY(error);
    }
    VEC_FREE(&aux->stretches);
    VEC_SORT(&aux->rings, by_owner);
    VEC_EACH (ring, &aux->rings)
        if (!finish_ring(aux, ring, error))
            return false;
    return true;
}

void perf_aux_free(struct perf_aux *aux)
{
    VEC_EACH (ring, &aux->rings) {
        VEC_FREE(&ring->buffers);
        VEC_FREE(&ring->stretches);
    }
    VEC_FREE(&aux->rings);
    VEC_FREE(&aux->stretches);
    VEC_FREE(&aux->hardware_ids);
    map_free(&aux->ring_numbers);
    buffer_free(&aux->info);
}

struct stream *perf_add_stream(struct capture *capture, int32_t cpu, int32_t tid, struct error *error)
{
    const char *name = cpu >= 0 ? capture_text(capture, "cpu%d", cpu) : capture_text(capture, "tid%d", tid);
    struct stream *stream = capture_add_stream(capture, name, error);
    if (stream) {
        stream->cpu = cpu;
        stream->tid = cpu >= 0 ? -1 : tid;
    }
    return stream;
}
