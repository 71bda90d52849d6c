#include "capture/perf_sideband.h"

#include <sys/mman.h>

static const char kernel_name[] = "[kernel.kallsyms]";

static struct sideband_event read_thread(struct perf_record *record, enum sideband_kind kind)
{
    struct sideband_event event = {.time = record->time, .kind = kind};
    event.pid = (int32_t)cursor_u32(&record->body);
    event.tid = (int32_t)cursor_u32(&record->body);
    return event;
}

static bool add_map(struct capture *capture, struct perf_record *record, struct error *error)
{
    struct cursor *in = &record->body;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct sideband_event event =
        read_thread(record, mode == PERF_RECORD_MISC_KERNEL ? SIDEBAND_KERNEL_MAP : SIDEBAND_MAP);
    uint64_t start = cursor_u64(in), size = cursor_u64(in), offset = cursor_u64(in);
    bool is_code = !(record->misc & PERF_RECORD_MISC_MMAP_DATA);
    struct build_id build_id = {0};
    if (record->type == PERF_RECORD_MMAP2) {
        const uint8_t *identity = cursor_take(in, 24);
        if (identity && (record->misc & MISC_MMAP_BUILD_ID))
            build_id = build_id_from(identity + 4, identity[0]);
        else if (identity && load64(identity + 16) == PERF_EMULATED_MARK)
            return true;
        uint32_t protection = (uint32_t)cursor_u64(in);
        is_code &= !protection || (protection & PROT_EXEC);
    }
    const char *name = cursor_string(in);
    if (in->overrun || !is_code || mode >= PERF_RECORD_MISC_GUEST_KERNEL)
        return true;
    if (strncmp(name, kernel_name, strlen(kernel_name)) == 0)
        name = kernel_name;
    event.mapping = (struct mapping){start, start + MIN(size, ~start), offset,
                                     images_intern(&capture->images, name, &build_id, error)};
    return event.mapping.image && sideband_add(&capture->sideband, event, error);
}

static bool add_name(struct capture *capture, struct perf_record *record, struct error *error)
{
    struct sideband_event event =
        read_thread(record, record->misc & PERF_RECORD_MISC_COMM_EXEC ? SIDEBAND_EXEC : SIDEBAND_NAME);
    event.name = capture_text(capture, "%s", cursor_string(&record->body));
    return sideband_add(&capture->sideband, event, error);
}

static bool add_fork(struct capture *capture, struct perf_record *record, struct error *error)
{
    struct sideband_event event = {.time = record->time, .kind = SIDEBAND_FORK};
    event.pid = (int32_t)cursor_u32(&record->body);
    cursor_u32(&record->body);
    event.tid = (int32_t)cursor_u32(&record->body);
    event.parent_tid = (int32_t)cursor_u32(&record->body);
    /* perf makes up such records for processes that already ran, and lists their mappings itself. */
    if ((record->misc & PERF_RECORD_MISC_FORK_EXEC) && event.pid == event.tid)
        event.parent_tid = -1;
    return sideband_add(&capture->sideband, event, error);
}

static bool add_switch(struct capture *capture, struct perf_record *record, struct error *error)
{
    bool is_out = record->type != PERF_RECORD_ITRACE_START && (record->misc & PERF_RECORD_MISC_SWITCH_OUT);
    struct sideband_event event = {
        .time = record->time, .kind = SIDEBAND_SWITCH, .pid = record->pid, .tid = record->tid};
    if (record->type == PERF_RECORD_ITRACE_START || (record->type == PERF_RECORD_SWITCH_CPU_WIDE && is_out))
        event = read_thread(record, SIDEBAND_SWITCH);
    else if (is_out)
        return true;
    event.cpu = record->cpu;
    return sideband_add(&capture->sideband, event, error);
}

bool perf_sideband_add(struct capture *capture, struct perf_record *record, struct error *error)
{
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2: return add_map(capture, record, error);
    case PERF_RECORD_COMM: return add_name(capture, record, error);
    case PERF_RECORD_FORK: return add_fork(capture, record, error);
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE: return add_switch(capture, record, error);
    case PERF_RECORD_LOST:
        capture_warn(capture,
                     "the kernel lost records while recording, so threads and mappings may be missing");
        return true;
    default: return true;
    }
}

void perf_sideband_apply_build_ids(const struct perf_file *perf)
{
    for (struct cursor in = perf_file_feature(perf, FEATURE_BUILD_ID); cursor_left(&in);) {
        cursor_u32(&in);
        uint16_t misc = cursor_u16(&in), size = cursor_u16(&in);
        struct cursor entry = cursor_part(&in, size - sizeof(struct perf_event_header));
        cursor_u32(&entry);
        const uint8_t *bytes = cursor_take(&entry, 24);
        struct image *image = images_find(&perf->capture->images, cursor_string(&entry), NULL);
        if (bytes && image && !image->is_local)
            image->build_id = build_id_from(bytes, misc & MISC_BUILD_ID_SIZE ? bytes[BUILD_ID_MAX_SIZE]
                                                                             : BUILD_ID_MAX_SIZE);
        if (image && build_id_equal(&image->build_id, &(struct build_id){0}))
            image->build_id.size = 0;
    }
}
