#include "cli/record_counts.h"

#include "base/number.h"
#include "cli/command.h"
#include "record/setup.h"

static bool add_event(struct record_events *events, const char *text, size_t length, struct error *error)
{
    bool is_trace = event_is_trace(text);
    if (is_trace && events->trace)
        return FAIL(error, "only one trace can be recorded at a time, and %s is named already",
                    events->trace);
    char *spec = VEC_RESERVE(&events->counts, 1) ? strndup(text, length) : NULL;
    if (is_trace)
        events->trace = spec;
    return (spec && (is_trace || VEC_PUSH(&events->counts, (struct side_count){.spec = spec}))) ||
           FAIL_MEMORY(error);
}

bool record_events_parse(struct record_events *events, const word_list *lists, struct error *error)
{
    VEC_EACH (list, lists) {
        const char *rest = *list;
        do {
            size_t length = event_spec_length(rest);
            if (!add_event(events, rest, length, error))
                return false;
            rest += length;
        } while (*rest++);
    }
    if (events->counts.count && !event_catalog_open(&events->catalog, error))
        return false;
    VEC_EACH (count, &events->counts)
        if (!event_encode(&events->catalog, count->spec, &count->counter.encoding, error))
            return false;
    return true;
}

void record_events_free(struct record_events *events)
{
    VEC_EACH (count, &events->counts) {
        free(count->spec);
        counter_close(&count->counter);
    }
    VEC_FREE(&events->counts);
    event_catalog_close(&events->catalog);
    free(events->trace);
}

bool record_counts_start(struct record_events *events, pid_t pid, struct error *error)
{
    VEC_EACH (count, &events->counts) {
        if (!counter_open(&count->counter, events->catalog.root, pid, error))
            return FAIL_WITHIN(error, "cannot count %s", count->spec);
        error->message[0] = 0;
        counter_start(&count->counter);
    }
    return true;
}

static bool report(const struct side_count *count, struct error *error)
{
    uint64_t total = 0;
    bool is_estimate = false;
    for (size_t part = 0; part < count->counter.encoding.parts.count; part++) {
        struct counter_reading reading;
        if (!counter_read(&count->counter, part, &reading, error))
            return false;
        total += counter_estimate(&reading);
        is_estimate |= reading.time_counted < reading.time_wanted;
    }
    tell_user("counted %s %s%s%s", number_grouped(total).text, count->spec,
              count->counter.is_user_only ? " (user mode only)" : "",
              is_estimate ? " (an estimate: it did not always have a counter)" : "");
    return true;
}

bool record_counts_report(const struct record_events *events, struct error *error)
{
    VEC_EACH (count, &events->counts)
        counter_stop(&count->counter);
    VEC_EACH (count, &events->counts)
        if (!report(count, error))
            return false;
    return true;
}
