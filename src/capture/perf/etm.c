/* Makes streams from the CoreSight trace in a perf.data.
 *
 * Unlike Intel PT, a CoreSight unit restarts whenever the kernel schedules the traced thread, so the trace of
 * each AUX record is decoded on its own. The first half of this file cuts the rings into such "parts". The
 * second half sorts the parts by time and makes each a segment. CPUs that share a sink write into each
 * other's rings, so a part in formatter frames goes to every CPU whose trace ID occurs in it.
 *
 * The layouts of the AUXTRACE_INFO record and of the hardware IDs are those of perf's cs-etm.h and the
 * kernel's coresight-pmu.h. */
#include "base/sort.h"
#include "capture/framed.h"
#include "capture/perf/aux.h"
#include "proto/coresight/frames.h"

#include <inttypes.h>

/* Trace that the file holds without a hole, and that belongs to one AUX record. */
struct etm_part {
    struct aux_record record; /* cut down to the part */
    const struct aux_ring *ring;
};

/* One CPU's trace unit. */
struct unit {
    int32_t cpu;
    uint32_t sink;
    bool has_hardware_id;
    bool has_traced; /* as far as the records tell */
    struct source *source;
    struct stream *stream; /* of its CPU, once needed */
};

struct loader {
    struct capture *capture;
    VEC(struct unit) units;
    VEC(struct etm_part) parts;
    bool has_32_bit_kernel;
    bool has_failed; /* the file could not be read */
};

enum { PADDING_LIMIT = 8, IGNORE_PACKET = 0x70 };

/* A part may go on through several buffers. This moves `extent`, which starts zeroed, to the part's bytes in
 * the next of them. Returns false at the part's end. */
static bool next_extent(const struct etm_part *part, struct extent *extent)
{
    uint64_t done = extent->position + extent->size, at = part->record.offset + done;
    if (done == part->record.size)
        return false;
    const struct auxtrace_buffer *buffer =
        &part->ring->buffers.items[VEC_COUNT_UP_TO(&part->ring->buffers, offset, at) - 1];
    uint64_t size = MIN(auxtrace_end(buffer) - at, part->record.size - done);
    *extent = (struct extent){done, size, buffer->file, buffer->file_offset + (at - buffer->offset)};
    return true;
}

/* The first part that lies in the range of offsets from `from` to `to`. Its size is 0 if the buffers hold
 * none of that range. */
static struct etm_part first_part_in(const struct aux_ring *ring, struct aux_record record, uint64_t from,
                                     uint64_t to)
{
    struct etm_part part = {.record = record, .ring = ring};
    part.record.offset = from;
    part.record.size = 0;
    if (!ring->buffers.count)
        return part;
    size_t begun = VEC_COUNT_UP_TO(&ring->buffers, offset, from);
    const struct auxtrace_buffer *buffer = ring->buffers.items + MAX(begun, 1) - 1,
                                 *last = VEC_LAST(&ring->buffers);
    while (buffer <= last && auxtrace_end(buffer) <= from)
        buffer++;
    if (buffer > last || buffer->offset >= to)
        return part;
    part.record.offset = MAX(from, buffer->offset);
    while (buffer < last && auxtrace_end(buffer) < to && buffer[1].offset == auxtrace_end(buffer))
        buffer++;
    part.record.size = MIN(to, auxtrace_end(buffer)) - part.record.offset;
    if (auxtrace_end(buffer) <= to && buffer < last && buffer[1].offset > auxtrace_end(buffer) &&
        ring->is_snapshot)
        part.record.flags |= PERF_AUX_FLAG_TRUNCATED;
    return part;
}

/* Adds an empty part that marks lost trace. In snapshot mode, that matters only within what was saved. */
static void add_loss(struct loader *loader, const struct aux_ring *ring, struct aux_record record,
                     uint64_t offset)
{
    record.offset = offset;
    record.size = 0;
    record.flags |= PERF_AUX_FLAG_TRUNCATED;
    if (!ring->is_snapshot || first_part_in(ring, record, offset, offset + 1).record.size)
        loader->capture->lacks_memory |= !VEC_PUSH(&loader->parts, (struct etm_part){record, ring});
}

static void add_recorded_range(struct loader *loader, const struct aux_ring *ring, struct aux_record record)
{
    uint64_t from = record.offset, to = from + MIN(record.size, ~from);
    if (from == to && (record.flags & AUX_FLAGS_OF_LOSS))
        add_loss(loader, ring, record, from);
    for (struct etm_part part; from < to; from = part.record.offset + part.record.size) {
        part = first_part_in(ring, record, from, to);
        if (!part.record.size || part.record.offset > from)
            add_loss(loader, ring, record, from);
        if (!part.record.size)
            break;
        loader->capture->lacks_memory |= !VEC_PUSH(&loader->parts, part);
    }
}

/* Between two AUX records, Linux's driver for the Trace Buffer Extension (TRBE) fills the ring with Ignore
 * packets. */
static bool is_trbe_padding(struct loader *loader, const struct etm_part *part)
{
    uint8_t bytes[256] = {0};
    struct extent extent = {0};
    if (!next_extent(part, &extent))
        return false;
    size_t size = (size_t)MIN(extent.size, sizeof bytes), same = 0;
    loader->has_failed |= !file_read(extent.file, extent.file_offset, bytes, size, loader->capture->error);
    while (same < size && bytes[same] == IGNORE_PACKET)
        same++;
    return same == size;
}

/* Adds trace that no AUX record covers, because that record was lost. It is assumed to have the format and
 * the time of `next`. Nothing suggests a loss before the ring's first buffer or after its last, so the range
 * is cut to those. */
static void add_unrecorded_range(struct loader *loader, const struct aux_ring *ring, struct aux_record next,
                                 uint64_t from, uint64_t to)
{
    if (!ring->buffers.count)
        return;
    next.flags &= AUX_FLAG_RAW_FORMAT;
    next.cpu = -1;
    next.tid = ring->only_thread;
    next.offset = MAX(from, ring->buffers.items->offset);
    to = MIN(to, auxtrace_end(VEC_LAST(&ring->buffers)));
    if (to <= next.offset || (next.size = to - next.offset) < PADDING_LIMIT)
        return;
    struct etm_part part = first_part_in(ring, next, next.offset, to);
    if (!is_trbe_padding(loader, &part))
        add_recorded_range(loader, ring, next);
}

/* Sorts the buffers by offset and size. Afterwards no two of them overlap, so no byte is decoded twice. */
static void order_buffers(struct capture *capture, struct aux_ring *ring)
{
    VEC_SORT(&ring->buffers, by_two_leading_keys);
    for (size_t i = 1; i < ring->buffers.count; i++) {
        struct auxtrace_buffer *buffer = &ring->buffers.items[i - 1];
        uint64_t room = buffer[1].offset - buffer->offset;
        if (buffer->size > room && buffer->size - room >= PADDING_LIMIT)
            capture_warn_of_loss(capture,
                                 "some of its trace is given the same place as other trace, and is skipped");
        buffer->size = MIN(buffer->size, room);
    }
}

static void order_records(struct aux_ring *ring)
{
    VEC_EACH (record, &ring->records) {
        /* In a ring that overwrites itself, a record's offset is that of its end. */
        if (record->flags & PERF_AUX_FLAG_OVERWRITE) {
            record->size = MIN(record->size, record->offset);
            record->offset -= record->size;
        }
    }
    VEC_SORT(&ring->records, by_two_leading_keys);
    VEC_EACH (record, &ring->records) {
        uint64_t end = record < VEC_LAST(&ring->records) ? record[1].offset : UINT64_MAX;
        record->size = MIN(record->size, end - record->offset);
    }
}

static void split_ring(struct loader *loader, struct aux_ring *ring)
{
    struct aux_record last = {.flags = ring->format};
    uint64_t covered = 0;
    order_buffers(loader->capture, ring);
    order_records(ring);
    VEC_EACH (record, &ring->records) {
        add_unrecorded_range(loader, ring, *record, covered, record->offset);
        add_recorded_range(loader, ring, *record);
        last = *record;
        covered =
            record->offset + round_up(record->size, record->flags & AUX_FLAG_RAW_FORMAT ? 1 : FRAME_SIZE);
        covered = covered < record->offset ? UINT64_MAX : covered;
    }
    last.time = UINT64_MAX - 1;
    add_unrecorded_range(loader, ring, last, covered, UINT64_MAX);
}

static bool read_unit(struct loader *loader, struct cursor *in, uint64_t version)
{
    uint64_t magic = cursor_u64(in);
    struct unit unit = {.cpu = (int32_t)cursor_u64(in)};
    bool is_v3 = magic == ETM_INFO_V3_MAGIC, is_ete = magic == ETM_INFO_ETE_MAGIC;
    /* The record lists the registers in the order of enum etm_register. */
    size_t first = is_v3 ? ETMCR : TRCCONFIGR, last = is_v3 ? ETMIDR : is_ete ? TRCDEVARCH : TRCAUTHSTATUS;
    size_t count = version ? (uint32_t)cursor_u64(in) : last - first + 1;
    struct cursor values = cursor_part(in, count * sizeof(uint64_t));
    if (in->overrun || (!is_v3 && !is_ete && magic != ETM_INFO_V4_MAGIC))
        return FAIL_CAPTURE(loader->capture, ": the record that describes the trace units is damaged");

    struct etm_config config = {.family = is_v3 ? ETM_V3 : is_ete ? ETM_ETE : ETM_V4};
    for (size_t i = first; i <= last; i++)
        config.registers[i] = (uint32_t)cursor_u64(&values);
    /* The next value is 1 if the unit's timestamps are the counter that TIME_CONV describes. */
    loader->capture->time.is_known &= cursor_u64(&values) == 1;
    /* perf describes PTM as ETMv3. The major version in ETMIDR tells them apart. */
    if (is_v3 && (config.registers[ETMIDR] & 0x300) == 0x300)
        config.family = ETM_PTM;
    /* simpleperf calls every unit that has TRCDEVARCH an ETE. */
    if (is_ete && bit_field(config.registers[TRCDEVARCH], 15, 12) == 4)
        config.family = ETM_V4;
    config.thread_in_vmid = config.registers[TRCCONFIGR] & (TRCCONFIGR_VMID | TRCCONFIGR_VMID_IS_CONTEXT_ID);
    config.context_id_has_asid = !loader->capture->is_emulated && (is_v3 || loader->has_32_bit_kernel);
    struct source source = etm_source(&config);
    unit.source = capture_copy(loader->capture, &source, sizeof source);
    return unit.source && (VEC_PUSH(&loader->units, unit) || FAIL_MEMORY(loader->capture->error));
}

static bool read_units(struct loader *loader, const struct perf_aux *aux)
{
    struct cursor in = cursor_over_buffer(&aux->info);
    uint64_t version = cursor_u64(&in), count = (uint32_t)cursor_u64(&in);
    cursor_u64(&in);
    if (version > 2)
        return FAIL_CAPTURE(loader->capture,
                            ": its CoreSight header has version %" PRIu64 "; 0 to 2 are known", version);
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

/* A kernel with fixed trace IDs gives CPU n the low 7 bits of 0x10 + 2n. Newer versions of perf write IDs
 * that start again at CPU 48 instead, which no such kernel has used. */
static void correct_fixed_id(struct unit *unit)
{
    if (unit->cpu >= 0 && unit->source->trace_id == fixed_trace_id(unit->cpu % FIXED_TRACE_IDS))
        unit->source->trace_id = fixed_trace_id(unit->cpu);
}

/* Newer kernels assign trace IDs while recording, and report them in AUX_OUTPUT_HW_ID records. If there is
 * any such record, the IDs in AUXTRACE_INFO mean nothing. */
static bool apply_hardware_ids(struct loader *loader, const struct perf_aux *aux)
{
    VEC_EACH (id, &aux->hardware_ids) {
        struct unit *unit = loader->units.count == 1 ? loader->units.items : unit_of_cpu(loader, id->cpu);
        uint8_t trace_id = id->value & 0x7f;
        if (!capture_charge(loader->capture, loader->units.count))
            return false;
        if (bit_field(id->value, 63, 60))
            return FAIL_CAPTURE(loader->capture, ": its trace IDs are recorded in a newer way than is known");
        if (!unit) {
            capture_warn(loader->capture, "a trace ID is given to CPU %d, which has no trace unit", id->cpu);
            continue;
        }
        if (unit->has_hardware_id && unit->source->trace_id != trace_id)
            return FAIL_CAPTURE(loader->capture, ": the trace ID of CPU %d changes while recording", id->cpu);
        unit->has_hardware_id = true;
        unit->source->trace_id = trace_id;
        unit->sink = hardware_id_names_sink(id->value) ? (uint32_t)bit_field(id->value, 39, 8) : 0;
    }
    VEC_EACH (unit, &loader->units) {
        if (!aux->hardware_ids.count)
            correct_fixed_id(unit);
        else if (!unit->has_hardware_id)
            unit->source->trace_id = FRAME_NULL_ID;
    }
    return true;
}

static void find_units_that_traced(struct loader *loader, const struct perf_aux *aux)
{
    VEC_EACH (unit, &loader->units) {
        uint64_t key = aux_ring_key(unit->cpu, -1);
        unit->has_traced = map_get(&aux->owners, key) || map_get(&aux->ring_numbers, key);
    }
}

static bool traces_threads(const struct etm_config *config)
{
    return config->thread_in_vmid || (config->registers[TRCCONFIGR] & TRCCONFIGR_CONTEXT_ID) ||
           (config->registers[ETMCR] & ETMCR_CONTEXT_ID);
}

static bool add_segment(struct loader *loader, const struct etm_part *part, struct unit *unit, bool is_framed)
{
    struct error *error = loader->capture->error;
    if (part->ring->cpu >= 0 && !unit->stream)
        unit->stream = perf_add_stream(loader->capture, unit->cpu, -1);
    struct stream *stream = part->ring->cpu >= 0 ? unit->stream : part->ring->stream;
    if (!stream || !stream_begin_segment(stream, unit->source, is_framed, error))
        return false;
    for (struct extent extent = {0}; next_extent(part, &extent);)
        if (!stream_append(stream, extent.file, extent.file_offset, extent.size, error))
            return false;
    stream->has_clock |= unit->source->has_timestamps;
    stream->traces_threads = traces_threads(&unit->source->config.etm);
    stream->skip_reason = stream->skip_reason ? stream->skip_reason : unit->source->unsupported_reason;
    VEC_LAST(&stream->segments)->ends_in_loss = part->record.flags & AUX_FLAGS_OF_LOSS;
    VEC_LAST(&stream->segments)->has_one_source = loader->units.count == 1;
    bool is_own = part->ring->cpu < 0 || unit->cpu == part->ring->cpu;
    struct aux_time time = {stream_size(stream), part->record.time, is_own ? part->record.tid : -1};
    return VEC_PUSH(&stream->aux_times, time) || FAIL_MEMORY(error);
}

/* Older kernels derive a trace ID from the CPU's number, so IDs repeat on large machines. An ID is then taken
 * for that of the part's own CPU, or else of a CPU that is known to have traced. Returns NULL if no unit has
 * it. */
static struct unit *unit_of_id(struct loader *loader, unsigned id, struct unit *own, bool is_of_thread)
{
    struct unit *found = NULL;
    bool has_rival = false;
    if (own && own->source->trace_id == id)
        return own;
    VEC_EACH (unit, &loader->units) {
        if (unit->source->trace_id != id || (own && unit->sink != own->sink) ||
            (found && found->has_traced && !unit->has_traced))
            continue;
        has_rival = found && found->has_traced == unit->has_traced;
        found = has_rival ? found : unit;
    }
    /* A thread's trace goes to the same stream, whichever CPU it is from. */
    if (has_rival && !is_of_thread)
        capture_warn(loader->capture,
                     "several CPUs have trace ID %#x, so its data may be given to the wrong one", id);
    return found;
}

/* Gives a part to each unit whose ID occurs in it. */
static bool distribute_frames(struct loader *loader, const struct etm_part *part, struct unit *own,
                              const struct trace_ids *ids)
{
    for (unsigned id = FIRST_TRACE_ID; id < TRACE_ID_COUNT; id++) {
        struct unit *unit = ids->has[id] ? unit_of_id(loader, id, own, part->ring->cpu < 0) : NULL;
        if (unit && !add_segment(loader, part, unit, true))
            return false;
        if (ids->has[id] && !unit && id <= LAST_TRACE_ID)
            capture_warn_of_loss(loader->capture, "trace ID %#x belongs to no CPU, so its data is skipped",
                                 id);
    }
    return true;
}

/* If the record names no CPU, any unit may be the ring's own. */
static bool has_trace_of_owner(const struct unit *own, const struct trace_ids *ids)
{
    if (own)
        return own->source->trace_id != FRAME_NULL_ID && ids->has[own->source->trace_id];
    return memchr(ids->has + FIRST_TRACE_ID, true, LAST_TRACE_ID);
}

static bool add_part(struct loader *loader, const struct etm_part *part)
{
    struct unit *own = unit_of_cpu(loader, part->ring->cpu >= 0 ? part->ring->cpu : part->record.cpu);
    bool is_framed = !(part->record.flags & AUX_FLAG_RAW_FORMAT);
    struct trace_ids ids = {{0}};
    if (!capture_charge(loader->capture, loader->units.count))
        return false;
    if (is_framed && own && own->source->trace_id == FRAME_NULL_ID && part->record.size)
        capture_warn_of_loss(loader->capture, "CPU %d has no valid trace ID, so its data cannot be found",
                             own->cpu);
    if (!is_framed || loader->units.count == 1 || !part->record.size)
        return add_segment(loader, part, own ? own : loader->units.items, is_framed);
    for (struct extent extent = {0}; next_extent(part, &extent);)
        if (!framed_find_ids(extent.file, extent.file_offset, extent.size, &ids, loader->capture->error))
            return false;
    if (own && own->source->trace_id > LAST_TRACE_ID && !ids.has[own->source->trace_id])
        capture_warn_of_loss(loader->capture,
                             "CPU %d has the reserved trace ID %#x, and its data is not found", own->cpu,
                             own->source->trace_id);
    if (!distribute_frames(loader, part, own, &ids))
        return false;
    if (!(part->record.flags & AUX_FLAGS_OF_LOSS) || has_trace_of_owner(own, &ids))
        return true;
    /* The trace that was lost may be all that there was of the ring's own CPU or thread. */
    struct etm_part loss = *part;
    loss.record.size = 0;
    return add_segment(loader, &loss, own ? own : loader->units.items, true);
}

static int by_time(const void *left, const void *right)
{
    const struct etm_part *a = left, *b = right;
    if (a->record.time != b->record.time)
        return COMPARE(a->record.time, b->record.time);
    if (a->ring != b->ring)
        return COMPARE(a->ring, b->ring);
    return a->record.offset != b->record.offset ? COMPARE(a->record.offset, b->record.offset)
                                                : COMPARE(a->record.size, b->record.size);
}

static int by_cpu_and_thread(const void *left, const void *right)
{
    const struct stream *a = *(struct stream *const *)left, *b = *(struct stream *const *)right;
    return a->cpu != b->cpu ? COMPARE(a->cpu, b->cpu) : COMPARE(a->tid, b->tid);
}

/* A pause of the recorder's ends the trace that each stream has so far. */
static bool add_pause(struct capture *capture, const struct aux_record *pause)
{
    VEC_EACH (stream, &capture->streams) {
        struct segment *last = (*stream)->segments.count ? VEC_LAST(&(*stream)->segments) : NULL;
        if (last && !last->ends_in_pause)
            *(pause->flags & AUX_FLAGS_OF_LOSS ? &last->ends_in_loss : &last->ends_in_pause) = true;
    }
    return capture_charge(capture, capture->streams.count);
}

static bool add_parts(struct loader *loader, const struct perf_aux *aux)
{
    size_t passed = 0;
    for (size_t i = 0; i <= loader->parts.count; i++) {
        const struct etm_part *part = i < loader->parts.count ? &loader->parts.items[i] : NULL;
        while (passed < aux->pauses.count && (!part || aux->pauses.items[passed].time < part->record.time))
            if (!add_pause(loader->capture, &aux->pauses.items[passed++]))
                return false;
        if (part && !add_part(loader, part))
            return false;
    }
    return true;
}

static bool add_rings(struct loader *loader, struct perf_aux *aux)
{
    struct capture *capture = loader->capture;
    VEC_EACH (ring, &aux->rings) {
        if (ring->cpu < 0 && !(ring->stream = perf_add_stream(capture, -1, ring->tid)))
            return false;
        split_ring(loader, ring);
    }
    VEC_SORT(&loader->parts, by_time);
    find_units_that_traced(loader, aux);
    if (!add_parts(loader, aux))
        return false;
    VEC_SORT(&capture->streams, by_cpu_and_thread);
    return !loader->has_failed;
}

bool perf_load_etm(const struct perf_file *perf, struct perf_aux *aux)
{
    /* A 64-bit kernel calls itself armv8l to 32-bit programs. */
    bool is_armv7 = strncmp(perf_file_string(perf, FEATURE_ARCH), "armv7", strlen("armv7")) == 0;
    struct loader loader = {.capture = perf->capture, .has_32_bit_kernel = is_armv7};
    bool ok = read_units(&loader, aux) && apply_hardware_ids(&loader, aux) && add_rings(&loader, aux);
    VEC_FREE(&loader.units);
    VEC_FREE(&loader.parts);
    return ok;
}
