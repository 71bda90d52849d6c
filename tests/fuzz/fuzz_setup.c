/* What is read before recording: events, filters and triggers as users write them, /sys and /proc, and event
 * tables. Form feeds part the input's records. The first is the user's text; each other one is a file's path,
 * a newline and its content. No event is opened. */
#include "base/file.h"
#include "export/pmu_events.h"
#include "fuzz.h"
#include "pmu/encoding.h"
#include "pmu/metric_plan.h"
#include "record/setup.h"
#include "record/trigger/trigger.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#define ROOT "root"

enum { MOST_FILES = 64 };

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void write_files(char *records)
{
    nftw(ROOT, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    REQUIRE(mkdir(ROOT, 0700) == 0);
    for (int count = 0; records && count < MOST_FILES; count++) {
        char *content = strsep(&records, "\f"), *name = strsep(&content, "\n");
        AUTO_FREE char *path = path_join(ROOT, name);
        if (content && strlen(name) < 100 && !strstr(name, ".."))
            fuzz_try_write(path, cursor_over(content, strlen(content)));
    }
}

/* The tables may link their metrics in any way, even in circles. Packing is left out, as it is slow. */
static void plan_metrics(const struct event_catalog *catalog)
{
    VEC_EACH (core, &catalog->defaults) {
        struct error error;
        bool is_found = false;
        AUTO(metric_plan_free) struct metric_plan plan = {.core = *core};
        AUTO_FREE metric_rows rows = {0};
        REQUIRE(metric_plan_add(&plan, TOPDOWN, &is_found, &error));
        VEC_EACH (planned, &plan.metrics)
            planned->value = 1;
        REQUIRE(metric_plan_rows(&plan, &rows) && rows.count <= plan.metrics.count);
    }
}

static void encode_events(const char *list, const char *core)
{
    struct error error;
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(event_catalog_close)
    struct event_catalog catalog = {
        .root = ROOT, .tables = path_is_folder(ROOT "/tables") ? ROOT "/tables" : NULL, .chosen = core};
    if (!event_catalog_open(&catalog, &error))
        return;
    size_t found;
    json_auto_t *json = strlen(list) % 2 ? json_array() : NULL;
    event_list_add(&catalog, (struct event_search){(const char *[]){"own"}, 1}, json, &text, &found, &error);
    metric_list_add(&catalog, (struct event_search){0}, json, &text);
    plan_metrics(&catalog);
    if (json)
        buffer_add_json_document(&text, json_incref(json));
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = event_spec_length(list);
        AUTO_FREE char *event = strndup(list, length);
        AUTO(event_encoding_free) struct event_encoding encoding = {0};
        if (event_encode(&catalog, event, &encoding, &error))
            REQUIRE(encoding.parts.count);
    }
}

static void set_up_trace(const char *event, const char *filter)
{
    struct error error;
    AUTO(buffer_free) struct buffer warnings = {0}, out = {0};
    const cpu_list cpus = {(int[]){0, 1}, 2, 2};
    AUTO(trace_setup_free)
    struct trace_setup setup = {.root = ROOT,
                                .event = *event ? event : NULL,
                                .wanted_cpus = &cpus,
                                .per_thread = strlen(event) % 2,
                                .warnings = &warnings};
    if (trace_setup_make(&setup, &error) && filter)
        filter_translate(filter, &(struct filter_context){.setup = &setup}, &out, &error);
}

/* With a process, it is only parsed. */
static void open_trigger(const char *text)
{
    struct error error;
    AUTO(trigger_close) struct trigger trigger = {0};
    trigger_open(&trigger, text, &(struct evlist){.target.processes = {(pid_t[]){1}, 1, 1}}, &error);
}

void fuzz_one(struct cursor input)
{
    AUTO_FREE char *text = fuzz_text(input);
    char *files = text, *lines = strsep(&files, "\f");
    const char *events = strsep(&lines, "\n"), *core = strsep(&lines, "\n"), *filter = strsep(&lines, "\n");
    write_files(files);
    encode_events(events, core && *core ? core : NULL);
    set_up_trace(events, filter);
    if (lines)
        open_trigger(lines);
}
