#include "cli/count_report.h"

#include "base/number.h"
#include "base/printable.h"
#include "export/json.h"

enum { COUNT_WIDTH = 18 };

static bool was_never_counted(const struct figure *figure)
{
    return figure->sum.time_wanted && !figure->sum.time_counted;
}

static void add_line(struct buffer *text, const char *indent, const char *name, struct figure figure)
{
    buffer_printf(text, "%*s  %s", COUNT_WIDTH,
                  was_never_counted(&figure) ? "not counted" : number_grouped(figure.count).text, indent);
    buffer_add_name(text, name, false);
    if (was_never_counted(&figure))
        buffer_add_text(text, "  (it never got a counter)");
    else if (figure.sum.time_counted < figure.sum.time_wanted)
        buffer_printf(text, "  (scaled from %.1f%% of the time)",
                      100.0 * (double)figure.sum.time_counted / (double)figure.sum.time_wanted);
}

static void add_doubt(struct buffer *text, const struct event_part *part,
                      const struct counter_reading *reading)
{
    if (!reading->raw && part->is_core_event && core_disowns(part->core, part->attr.fields.config))
        buffer_printf(text, "  (%s does not say that it has this event)", part->core->title);
}

static void add_event_text(struct buffer *text, const struct counted_event *event)
{
    const struct event_part *parts = event->counter.encoding.parts.items;
    const struct counter_reading *readings = event->readings.items;
    if (!event->readings.count) {
        buffer_printf(text, "%*s  %s\n", COUNT_WIDTH, "not supported", event->spec);
        return;
    }
    bool is_by_cluster = parts[0].core && parts[0].cpus.count;
    add_line(text, "", event->spec, figure_of(readings, event->readings.count));
    if (!is_by_cluster)
        add_doubt(text, &parts[0], &readings[0]);
    buffer_add_text(text, event->counter.is_user_only ? "  (user mode only)\n" : "\n");
    for (size_t i = 0; is_by_cluster && i < event->readings.count; i++) {
        add_line(text, "  on ", parts[i].core->title, figure_of(&readings[i], 1));
        add_doubt(text, &parts[i], &readings[i]);
        buffer_add_byte(text, '\n');
    }
}

static json_t *figure_json(const char *key, const char *name, struct figure figure, bool is_known)
{
    return json_pack("{so so sI sI sI}", key, json_name(name), "count",
                     is_known && !was_never_counted(&figure) ? json_count(figure.count) : json_null(), "raw",
                     (json_int_t)figure.sum.raw, "time_wanted", (json_int_t)figure.sum.time_wanted,
                     "time_counted", (json_int_t)figure.sum.time_counted);
}

static json_t *event_json(const struct counted_event *event)
{
    json_t *clusters = json_array();
    for (size_t i = 0; i < event->readings.count; i++) {
        const struct core *core = event->counter.encoding.parts.items[i].core;
        if (core)
            json_array_append_new(
                clusters, figure_json("core", core->name, figure_of(&event->readings.items[i], 1), true));
    }
    json_t *object = figure_json(
        "event", event->spec, figure_of(event->readings.items, event->readings.count), event->readings.count);
    json_object_set_new(object, "user_only", json_boolean(event->counter.is_user_only));
    json_object_set_new(object, "clusters", clusters);
    return object;
}

void count_report_add(struct buffer *text, const struct counted_events *events, bool is_json)
{
    json_t *list = is_json ? json_array() : NULL;
    VEC_EACH (event, &events->all) {
        if (is_json)
            text->failed |= json_array_append_new(list, event_json(event)) != 0;
        else
            add_event_text(text, event);
    }
    if (is_json)
        buffer_add_json_document(text, list);
}
