#include "cli/counted_events.h"

#include "record/setup.h"

static bool add_event(struct counted_events *events, const char *text, size_t length, char **trace,
                      struct error *error)
{
    bool is_trace = trace && event_is_trace(text);
    if (is_trace && *trace)
        return FAIL(error, "only one trace can be recorded at a time, and %s is named already", *trace);
    char *spec = VEC_RESERVE(&events->all, 1) ? strndup(text, length) : NULL;
    if (is_trace)
        *trace = spec;
    return (spec && (is_trace || VEC_PUSH(&events->all, (struct counted_event){.spec = spec}))) ||
           FAIL_MEMORY(error);
}

bool counted_events_parse(struct counted_events *events, const word_list *lists, char **trace,
                          struct error *error)
{
    VEC_EACH (list, lists) {
        const char *rest = *list;
        do {
            size_t length = event_spec_length(rest);
            if (!add_event(events, rest, length, trace, error))
                return false;
            rest += length;
        } while (*rest++);
    }
    if (events->all.count && !event_catalog_open(&events->catalog, error))
        return false;
    VEC_EACH (event, &events->all)
        if (!event_encode(&events->catalog, event->spec, &event->counter.encoding, error))
            return false;
    return true;
}

void counted_events_free(struct counted_events *events)
{
    VEC_EACH (event, &events->all) {
        free(event->spec);
        counter_close(&event->counter);
        VEC_FREE(&event->readings);
    }
    VEC_FREE(&events->all);
    event_catalog_close(&events->catalog);
}

bool counted_events_start(struct counted_events *events, pid_t pid, bool may_lack_some, struct error *error)
{
    VEC_EACH (event, &events->all) {
        if (!counter_open(&event->counter, events->catalog.root, pid, error) &&
            !(may_lack_some && event->counter.is_unsupported))
            return FAIL_WITHIN(error, "cannot count %s", event->spec);
        error->message[0] = 0;
    }
    VEC_EACH (event, &events->all)
        counter_start(&event->counter);
    return true;
}

bool counted_events_stop(struct counted_events *events, struct error *error)
{
    VEC_EACH (event, &events->all)
        counter_stop(&event->counter);
    VEC_EACH (event, &events->all) {
        size_t parts = event->counter.is_unsupported ? 0 : event->counter.encoding.parts.count;
        if (!VEC_EXTEND_TO(&event->readings, parts))
            return FAIL_MEMORY(error);
        for (size_t i = 0; i < parts; i++)
            if (!counter_read(&event->counter, i, &event->readings.items[i], error))
                return false;
    }
    return true;
}

struct figure figure_of(const struct counter_reading *readings, size_t count)
{
    struct figure figure = {0};
    for (size_t i = 0; i < count; i++) {
        figure.count += counter_estimate(&readings[i]);
        figure.sum.raw += readings[i].raw;
        figure.sum.time_wanted += readings[i].time_wanted;
        figure.sum.time_counted += MIN(readings[i].time_counted, readings[i].time_wanted);
    }
    return figure;
}
