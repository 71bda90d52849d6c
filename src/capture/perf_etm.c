/* CoreSight trace in a perf.data. Each stretch of a ring is a segment. CPUs that share a sink write into each
 * other's rings, so a framed stretch goes to every CPU whose trace ID it holds. */
#include "capture/framed.h"
#include "capture/perf_aux.h"
#include "coresight/frames.h"

#include <inttypes.h>

struct unit {
    int32_t cpu;
    uint32_t sink;
    bool has_hardware_id;
    bool counts_system_time; /* its timestamps are the counter that TIME_CONV describes */
    struct source *source;
    struct stream *stream; /* of its CPU, once needed */
};

/* A stretch, with its ring. */
struct part {
    struct aux_stretch stretch;
    const struct aux_ring *ring;
    struct stream *thread_stream;
};

struct loader {
    struct capture *capture;
    struct error *error;
    VEC(struct unit) units;
    VEC(struct part) parts;
};

static void loader_free(struct loader *loader)
{
    VEC_FREE(&loader->units);
    VEC_FREE(&loader->parts);
}

static bool read_unit(struct loader *loader, struct cursor *in, uint64_t version)
{
    static const uint8_t v3_order[] = {ETMCR, ETMTRACEIDR, ETMCCER, ETMIDR};
    static const uint8_t v4_order[] = {TRCCONFIGR, TRCTRACEIDR, TRCIDR0,       TRCIDR1,
                                       TRCIDR2,    TRCIDR8,     TRCAUTHSTATUS, TRCDEVARCH};
    uint64_t magic = cursor_u64(in);
    struct unit unit = {.cpu = (int32_t)cursor_u64(in)};
    bool is_v3 = magic == ETM_INFO_V3_MAGIC, is_ete = magic == ETM_INFO_ETE_MAGIC;
    size_t known = is_v3 ? COUNT_OF(v3_order) : COUNT_OF(v4_order) - !is_ete;
    struct cursor values = cursor_part(in, (version ? (uint32_t)cursor_u64(in) : known) * sizeof(uint64_t));
    if (in->overrun || (!is_v3 && !is_ete && magic != ETM_INFO_V4_MAGIC))
        return FAIL(loader->error, "%s: the record that describes the trace units is damaged",
                    loader->capture->path);

    struct etm_config config = {.family = is_v3 ? ETM_V3 : is_ete ? ETM_ETE : ETM_V4};
    for (size_t i = 0; i < known; i++)
        config.registers[is_v3 ? v3_order[i] : v4_order[i]] = (uint32_t)cursor_u64(&values);
    unit.counts_system_time = cursor_u64(&values) == 1;
    if (is_v3 && (config.registers[ETMIDR] & 0x300) == 0x300)
        config.family = ETM_PTM;
    /* simpleperf calls every unit that has TRCDEVARCH an ETE. */
    if (is_ete && bit_field(config.registers[TRCDEVARCH], 15, 12) == 4)
        config.family = ETM_V4;
    config.thread_in_vmid = config.registers[TRCCONFIGR] & (TRCCONFIGR_VMID | TRCCONFIGR_VMID_IS_CONTEXT_ID);
    struct source source = source_of_etm(&config);
    unit.source = capture_copy(loader->capture, &source, sizeof source, loader->error);
    return unit.source && (VEC_PUSH(&loader->units, unit) || FAIL_MEMORY(loader->error));
}

static bool read_units(struct loader *loader, const struct perf_aux *aux)
{
    struct cursor in = aux->info.size ? cursor_over(aux->info.bytes, aux->info.size) : cursor_over("", 0);
    uint64_t version = cursor_u64(&in), count = (uint32_t)cursor_u64(&in);
    cursor_u64(&in);
    if (version > 2)
        return FAIL(loader->error, "%s: its CoreSight header has version %" PRIu64 "; 0 to 2 are known",
                    loader->capture->path, version);
    for (uint64_t i = 0; i < MAX(count, 1); i++)
        if (!read_unit(loader, &in, version))
            return false;
    return true;
}

static struct unit *unit_of_cpu(const struct loader *loader, int32_t cpu)
{
    VEC_EACH (unit, &loader->units)
        if (unit->cpu == cpu)
            return unit;
    return NULL;
}

/* Once the kernel names any trace ID, those in the header mean nothing. */
static bool apply_hardware_ids(struct loader *loader, const struct perf_aux *aux)
{
    VEC_EACH (id, &aux->hardware_ids) {
        struct unit *unit = loader->units.count == 1 ? loader->units.items : unit_of_cpu(loader, id->cpu);
        uint8_t trace_id = id->value & 0x7f;
        if (bit_field(id->value, 63, 60))
            return FAIL(loader->error, "%s: its trace IDs are recorded in a newer way than is known",
                        loader->capture->path);
        if (!unit)
            return FAIL(loader->error, "%s: a trace ID is given to CPU %d, which has no trace unit",
                        loader->capture->path, id->cpu);
        if (unit->has_hardware_id && unit->source->trace_id != trace_id)
            return FAIL(loader->error, "%s: the trace ID of CPU %d changes while recording",
                        loader->capture->path, id->cpu);
        unit->has_hardware_id = true;
        unit->source->trace_id = trace_id;
        unit->sink = bit_field(id->value, 59, 56) ? (uint32_t)bit_field(id->value, 39, 8) : 0;
    }
    VEC_EACH (unit, &loader->units)
        if (aux->hardware_ids.count && !unit->has_hardware_id)
            unit->source->trace_id = FRAME_NULL_ID;
    return true;
}

/* The last buffer that starts at or before an offset, or the first. */
static const struct aux_buffer *buffer_near(const struct aux_ring *ring, uint64_t offset)
{
    return ring->buffers.items + MAX(VEC_COUNT_UP_TO(&ring->buffers, offset, offset), 1) - 1;
}

/* Calls `visit` for the stretch's bytes, for as long as the buffers have them. `found` gets their number. */
static bool visit_bytes(const struct part *part, bool (*visit)(void *, struct extent, struct error *),
                        void *context, uint64_t *found, struct error *error)
{
    const struct aux_ring *ring = part->ring;
    *found = 0;
    if (!ring->buffers.count)
        return true;
    for (const struct aux_buffer *buffer = buffer_near(ring, part->stretch.offset);
         buffer <= VEC_LAST(&ring->buffers) && *found < part->stretch.size; buffer++) {
        uint64_t within = part->stretch.offset + *found - buffer->offset;
        if (within >= buffer->size)
            break;
        struct extent extent = {*found, MIN(buffer->size - within, part->stretch.size - *found), buffer->file,
                                buffer->file_offset + within};
        if (!visit(context, extent, error))
            return false;
        *found += extent.size;
    }
    return true;
}

static bool find_ids(void *ids, struct extent extent, struct error *error)
{
    return framed_find_ids(extent.file, extent.file_offset, extent.size, ids, error);
}

static bool append(void *stream, struct extent extent, struct error *error)
{
    return stream_append(stream, extent.file, extent.file_offset, extent.size, error);
}

static bool add_segment(struct loader *loader, const struct part *part, struct unit *unit, bool is_framed)
{
    struct error *error = loader->error;
    const struct etm_config *config = &unit->source->config.etm;
    if (!part->thread_stream && !unit->stream)
        unit->stream = perf_add_stream(loader->capture, unit->cpu, -1, error);
    struct stream *stream = part->thread_stream ? part->thread_stream : unit->stream;
    uint64_t found;
    if (!stream || !stream_begin_segment(stream, unit->source, is_framed, error) ||
        !visit_bytes(part, append, stream, &found, error))
        return false;
    stream->has_clock |= etm_has_timestamps(config);
    stream->skip_reason = stream->skip_reason ? stream->skip_reason : etm_unsupported_reason(config);
    VEC_LAST(&stream->segments)->ends_in_loss =
        found < part->stretch.size || (part->stretch.flags & PERF_AUX_FLAG_TRUNCATED);
    bool is_own = part->thread_stream || unit->cpu == part->ring->cpu;
    return VEC_PUSH(&stream->hints, (struct time_hint){stream_size(stream), part->stretch.time,
                                                       is_own ? part->stretch.tid : -1}) ||
           FAIL_MEMORY(error);
}

static bool add_part(struct loader *loader, const struct part *part)
{
    struct unit *own = unit_of_cpu(loader, part->ring->cpu >= 0 ? part->ring->cpu : part->stretch.cpu);
    struct unit *fallback = own ? own : loader->units.items;
    bool is_framed = !(part->stretch.flags & AUX_FLAG_RAW_FORMAT);
    struct trace_ids ids = {{0}}, claimed = {{0}};
    uint64_t found = 0;
    if (is_framed && loader->units.count > 1 && !visit_bytes(part, find_ids, &ids, &found, loader->error))
        return false;
    if (!found)
        return add_segment(loader, part, fallback, is_framed);
    /* Legacy IDs repeat on large machines, so the ring's own CPU has the first claim. */
    for (size_t i = 0; i <= loader->units.count; i++) {
        struct unit *unit = i ? &loader->units.items[i - 1] : fallback;
        unsigned id = unit->source->trace_id;
        if (id == FRAME_NULL_ID || !trace_ids_has(&ids, id) || trace_ids_has(&claimed, id) ||
            (own && unit->sink != own->sink))
            continue;
        trace_ids_add(&claimed, id);
        if (!add_segment(loader, part, unit, true))
            return false;
    }
    for (unsigned id = FIRST_TRACE_ID; id <= LAST_TRACE_ID; id++) {
        if (trace_ids_has(&ids, id) && !trace_ids_has(&claimed, id)) {
            capture_warn(loader->capture, "trace ID %#x belongs to no CPU, so its data is skipped", id);
            loader->capture->is_incomplete = true;
        }
    }
    return true;
}

static bool collect_parts(struct loader *loader, const struct aux_ring *ring)
{
    struct part part = {.ring = ring};
    if (ring->cpu < 0 &&
        !(part.thread_stream = perf_add_stream(loader->capture, -1, ring->tid, loader->error)))
        return false;
    VEC_EACH (stretch, &ring->stretches) {
        part.stretch = *stretch;
        /* Of a ring that overwrites itself, the record gives the end. */
        if (ring->buffers.count && (stretch->flags & PERF_AUX_FLAG_OVERWRITE)) {
            part.stretch.size = MIN(stretch->size, buffer_near(ring, stretch->offset - 1)->size);
            part.stretch.offset -= part.stretch.size;
        }
        if ((stretch->size || (stretch->flags & PERF_AUX_FLAG_TRUNCATED)) && !VEC_PUSH(&loader->parts, part))
            return FAIL_MEMORY(loader->error);
    }
    /* Buffers whose records are missing, as in a file that was cut short. */
    uint64_t announced = part.stretch.offset + part.stretch.size;
    VEC_EACH (buffer, &ring->buffers) {
        uint64_t end = buffer->offset + buffer->size;
        part.stretch.offset = MAX(announced, buffer->offset);
        part.stretch.size = end - part.stretch.offset;
        part.stretch.flags &= AUX_FLAG_RAW_FORMAT;
        part.stretch.time = UINT64_MAX - 1;
        part.stretch.cpu = part.stretch.tid = -1;
        if (end >= part.stretch.offset + 8 && !VEC_PUSH(&loader->parts, part))
            return FAIL_MEMORY(loader->error);
    }
    return true;
}

static int by_time(const void *left, const void *right)
{
    const struct part *a = left, *b = right;
    if (a->stretch.time != b->stretch.time)
        return COMPARE(a->stretch.time, b->stretch.time);
    return a->ring != b->ring ? COMPARE(a->ring, b->ring) : COMPARE(a->stretch.offset, b->stretch.offset);
}

static int by_cpu_and_thread(const void *left, const void *right)
{
    const struct stream *a = *(struct stream *const *)left, *b = *(struct stream *const *)right;
    return a->cpu != b->cpu ? COMPARE(a->cpu, b->cpu) : COMPARE(a->tid, b->tid);
}

bool perf_load_etm(const struct perf_file *perf, const struct perf_aux *aux, struct error *error)
{
    AUTO(loader_free) struct loader loader = {.capture = perf->capture, .error = error};
    if (!read_units(&loader, aux) || !apply_hardware_ids(&loader, aux))
        return false;
    VEC_EACH (unit, &loader.units)
        perf->capture->time.is_known &= unit->counts_system_time;
    VEC_EACH (ring, &aux->rings)
        if (!collect_parts(&loader, ring))
            return false;
    VEC_SORT(&loader.parts, by_time);
    VEC_EACH (part, &loader.parts)
        if (!add_part(&loader, part))
            return false;
    VEC_SORT(&perf->capture->streams, by_cpu_and_thread);
    return true;
}
