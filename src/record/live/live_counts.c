#include "record/live/live_counts.h"

#include "base/monotonic.h"
#include "base/number.h"
#include "base/output_file.h"
#include "base/workers.h"
#include "record/recorder.h"

#include <errno.h>

#define DEFAULT_PERIOD UINT64_C(10000000000)

enum { DEFAULT_PART_SIZE = 8 << 20, MOST_PARTS_BEHIND = 4, CPUS_FOR_EACH_WORKER = 4, MAX_WARNINGS = 20 };

static void add_if_new(struct buffer *warnings, const char *text)
{
    size_t count = 0;
    while (warnings_get(warnings, count) && strcmp(warnings_get(warnings, count), text) != 0)
        count++;
    if (!warnings_get(warnings, count) && count < MAX_WARNINGS)
        warnings_add(warnings, "%s", text);
}

static bool count_part(struct live_counts *counts)
{
    const struct decode_options options = {.jobs = MAX(workers_available() / CPUS_FOR_EACH_WORKER, 1)};
    AUTO(capture_counts_free) struct capture_counts counted = {0};
    struct capture *capture = capture_open_memory(counts->part.bytes, counts->part.size,
                                                  &(struct capture_options){0}, &counts->error);
    if (!capture)
        return false;
    VEC_EACH (warning, &capture->warnings)
        add_if_new(&counts->warnings, *warning);
    bool ok = (held_files_update(&counts->files, &capture->images) || FAIL_MEMORY(&counts->error)) &&
              (!capture->streams.count || count_capture(&counted, capture, &options, &counts->error)) &&
              count_set_add_capture(&counts->set, capture, &counted, &counts->error);
    capture_close(capture);
    return ok;
}

/* To a reader, all the parts are one capture. */
static bool save(struct live_counts *counts)
{
    AUTO(buffer_free) struct buffer bytes = {0};
    struct count_set *set = &counts->set;
    set->captures = 1;
    set->incomplete_captures = MIN(set->incomplete_captures, 1);
    set->gaps.total += counts->lost_parts;
    set->gaps.by_cause[GAP_LOST_DATA] += counts->lost_parts;
    counts->lost_parts = 0;
    return count_set_finish(set, &counts->error) && counts_file_write(set, &bytes, &counts->error) &&
           output_file_save(counts->path, &bytes, &counts->error);
}

static void *work(void *state)
{
    struct live_counts *counts = state;
    counts->has_failed = !count_part(counts) || (counts->must_save && !save(counts));
    buffer_free(&counts->part);
    return NULL;
}

/* Returns whether the thread has ended. */
static bool collect_thread(struct live_counts *counts, bool waits)
{
    if (counts->is_counting && (waits ? pthread_join : pthread_tryjoin_np)(counts->thread, NULL) == 0)
        counts->is_counting = false;
    return !counts->is_counting;
}

static void drop_part(struct live_counts *counts, const struct perf_writer *writer)
{
    AUTO(buffer_free) struct buffer part = {0};
    counts->dropped_size += part_cutter_cut(&counts->cutter, writer, false, &part);
    counts->dropped_parts++;
    counts->unsaved_drops++;
}

/* The thread takes no signals, as the recorder waits for those. */
static bool start_part(struct live_counts *counts, const struct perf_writer *writer, bool is_last,
                       struct error *error)
{
    uint64_t now = monotonic_ns();
    part_cutter_cut(&counts->cutter, writer, is_last, &counts->part);
    if (counts->part.failed)
        return FAIL_MEMORY(error);
    counts->lost_parts += counts->unsaved_drops;
    counts->unsaved_drops = 0;
    counts->must_save = is_last || now >= counts->next_save_time;
    if (counts->must_save)
        counts->next_save_time = now + MIN(counts->period, UINT64_MAX - now);
    sigset_t before = block_signals();
    int failure = pthread_create(&counts->thread, NULL, work, counts);
    restore_signals(&before);
    counts->is_counting = !failure;
    errno = failure;
    return !failure || FAIL_ERRNO(error, "cannot start a thread");
}

static bool has_succeeded(const struct live_counts *counts, struct error *error)
{
    if (counts->has_failed)
        *error = counts->error;
    return !counts->has_failed;
}

static bool cut_if_due(void *state, const struct perf_writer *writer, bool is_last, struct error *error)
{
    struct live_counts *counts = state;
    uint64_t size = counts->cutter.new_size;
    bool is_far_behind = size >= MOST_PARTS_BEHIND * counts->part_size;
    if (!is_last && size < counts->part_size && monotonic_ns() < counts->next_save_time)
        return true;
    if (!collect_thread(counts, is_last || (counts->cutter.is_emulated && size >= counts->part_size))) {
        if (is_far_behind)
            drop_part(counts, writer);
        return true;
    }
    return has_succeeded(counts, error) && start_part(counts, writer, is_last, error) &&
           (!is_last || (collect_thread(counts, true) && has_succeeded(counts, error)));
}

static void take_records(void *state, struct cursor records, uint64_t sample_type)
{
    part_cutter_add_records(&((struct live_counts *)state)->cutter, records, sample_type);
}

static void take_trace(void *state, const struct perf_trace *trace)
{
    part_cutter_add_trace(&((struct live_counts *)state)->cutter, trace);
}

bool live_counts_open(struct live_counts *counts, bool is_emulated, struct error *error)
{
    AUTO(output_file_close) struct output_file trial = {0};
    uint64_t now = monotonic_ns();
    counts->tap = (struct perf_tap){counts, take_records, take_trace, cut_if_due};
    counts->cutter.is_emulated = is_emulated;
    counts->period = counts->period ? counts->period : DEFAULT_PERIOD;
    counts->part_size = counts->part_size ? counts->part_size : DEFAULT_PART_SIZE;
    counts->next_save_time = now + MIN(counts->period, UINT64_MAX - now);
    if (output_path_is_stream(counts->path))
        return FAIL(error, "the counts are replaced again and again, so they need a file, not %s",
                    counts->path);
    return output_file_open(&trial, counts->path, error);
}

void live_counts_close(struct live_counts *counts)
{
    collect_thread(counts, true);
    part_cutter_free(&counts->cutter);
    buffer_free(&counts->part);
    buffer_free(&counts->warnings);
    held_files_free(&counts->files);
    count_set_free(&counts->set);
}

void live_counts_add_warnings(const struct live_counts *counts, struct buffer *warnings)
{
    if (counts->is_counting)
        return;
    uint64_t gaps = counts->set.gaps.total;
    for (size_t i = 0; warnings_get(&counts->warnings, i); i++)
        add_if_new(warnings, warnings_get(&counts->warnings, i));
    if (counts->dropped_parts)
        warnings_add(warnings,
                     "decoding fell behind %s time%s, and %s bytes of trace were dropped; trace less, with "
                     "--window or --filter",
                     number_grouped(counts->dropped_parts).text, plural(counts->dropped_parts),
                     number_grouped(counts->dropped_size).text);
    if (gaps)
        warnings_add(warnings, "the counts have %s gap%s; 'unspool report %s' gives the causes",
                     number_grouped(gaps).text, plural(gaps), counts->path);
}
