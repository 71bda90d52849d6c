#include "base/file.h"
#include "base/number.h"
#include "base/output_file.h"
#include "cli/command.h"
#include "export/json.h"
#include "record/child.h"
#include "record/counter.h"
#include "base/printable.h"
#include "cli/process.h"

#include <unistd.h>

#define USUAL_EVENTS "task-clock,page-faults,cycles,instructions,branches,branch-misses"

enum { COUNT_WIDTH = 18 };

struct count_options {
    word_list events;
    const char *output, *root, *tables;
    bool is_json, counts_all_cpus;
};

#define AT(field) offsetof(struct count_options, field)

static const struct option_spec specs[] = {
    {"event", 'e', OPTION_LIST, AT(events), "SPEC,...", "what to count; 'unspool events' lists the choices"},
    {"all-cpus", 'a', OPTION_FLAG, AT(counts_all_cpus), NULL,
     "count for the whole machine while the program runs"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE", "where to write; standard error by default"},
    {"json", 0, OPTION_FLAG, AT(is_json), NULL, "write a JSON list"},
    {"tables", 0, OPTION_TEXT, AT(tables), "DIR", "also the events in Arm's or Linux's JSON tables"},
    {"root", 0, OPTION_TEXT, AT(root), "DIR", NULL},
    {0},
};

struct item {
    char *spec;
    struct counter counter;
    VEC(struct counter_reading) readings; /* by part; none if it is not supported */
};

struct job {
    const struct count_options *options;
    struct event_catalog catalog;
    VEC(struct item) items;
    struct output_file output;
};

static void job_close(struct job *job)
{
    VEC_EACH (item, &job->items) {
        free(item->spec);
        counter_close(&item->counter);
        VEC_FREE(&item->readings);
    }
    VEC_FREE(&job->items);
    event_catalog_close(&job->catalog);
    output_file_close(&job->output);
}

static bool add_items(struct job *job, const char *list, struct error *error)
{
    do {
        size_t length = event_spec_length(list);
        char *spec = VEC_RESERVE(&job->items, 1) ? strndup(list, length) : NULL;
        if (!spec || !VEC_PUSH(&job->items, (struct item){.spec = spec}))
            return FAIL_MEMORY(error);
        if (!event_encode(&job->catalog, spec, &VEC_LAST(&job->items)->counter.encoding, error))
            return false;
        list += length;
    } while (*list++);
    return true;
}

static bool prepare(struct job *job, struct error *error)
{
    const struct count_options *options = job->options;
    if (!event_catalog_open(&job->catalog, error) ||
        (!options->events.count && !add_items(job, USUAL_EVENTS, error)))
        return false;
    VEC_EACH (list, &options->events)
        if (!add_items(job, *list, error))
            return false;
    return !options->output || output_file_open(&job->output, options->output, error);
}

/* Only of the usual events may some be missing: one that was asked for is worth no run without it. */
static bool open_counters(struct job *job, pid_t pid, struct error *error)
{
    allow_many_open_files();
    VEC_EACH (item, &job->items) {
        if (!counter_open(&item->counter, job->catalog.root, job->options->counts_all_cpus ? -1 : pid,
                          error) &&
            (job->options->events.count || !item->counter.is_unsupported))
            return FAIL_WITHIN(error, "cannot count %s", item->spec);
        error->message[0] = 0;
    }
    VEC_EACH (item, &job->items)
        counter_start(&item->counter);
    return true;
}

static bool read_counters(struct job *job, struct error *error)
{
    VEC_EACH (item, &job->items)
        counter_stop(&item->counter);
    VEC_EACH (item, &job->items) {
        size_t parts = item->counter.is_unsupported ? 0 : item->counter.encoding.parts.count;
        if (!VEC_EXTEND_TO(&item->readings, parts))
            return FAIL_MEMORY(error);
        for (size_t i = 0; i < parts; i++)
            if (!counter_read(&item->counter, i, &item->readings.items[i], error))
                return false;
    }
    return true;
}

static bool run_program(struct job *job, const char *const *command, struct child *child, struct error *error)
{
    AUTO_FREE char *path = program_path(command[0]);
    if (!path)
        return FAIL(error, "cannot run %s: no such program", command[0]);
    if (!child_hold(child, path, command, error))
        return false;
    if (!open_counters(job, child->pid, error)) {
        child_cancel(child);
        return false;
    }
    if (!child_release(child, path, error))
        return false;
    child_wait(child);
    tell_signal(command[0], child->signal);
    return read_counters(job, error);
}

struct figure {
    uint64_t count;
    struct counter_reading sum;
};

static struct figure figure_of(const struct counter_reading *readings, size_t count)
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

static void add_item_text(struct buffer *text, const struct item *item)
{
    const struct event_part *parts = item->counter.encoding.parts.items;
    const struct counter_reading *readings = item->readings.items;
    if (!item->readings.count) {
        buffer_printf(text, "%*s  %s\n", COUNT_WIDTH, "not supported", item->spec);
        return;
    }
    bool is_by_cluster = parts[0].core && parts[0].cpus.count;
    add_line(text, "", item->spec, figure_of(readings, item->readings.count));
    if (!is_by_cluster)
        add_doubt(text, &parts[0], &readings[0]);
    buffer_add_text(text, item->counter.is_user_only ? "  (user mode only)\n" : "\n");
    for (size_t i = 0; is_by_cluster && i < item->readings.count; i++) {
        add_line(text, "  on ", parts[i].core->title, figure_of(&readings[i], 1));
        add_doubt(text, &parts[i], &readings[i]);
        buffer_add_byte(text, '\n');
    }
}

static json_t *figure_json(const char *key, const char *name, struct figure figure, bool is_known)
{
    return json_pack("{so so sI sI sI}", key, json_name(name), "count",
                     is_known && !was_never_counted(&figure) ? json_integer((json_int_t)figure.count)
                                                             : json_null(),
                     "raw", (json_int_t)figure.sum.raw, "time_wanted", (json_int_t)figure.sum.time_wanted,
                     "time_counted", (json_int_t)figure.sum.time_counted);
}

static json_t *item_json(const struct item *item)
{
    json_t *clusters = json_array();
    for (size_t i = 0; i < item->readings.count; i++) {
        const struct core *core = item->counter.encoding.parts.items[i].core;
        if (core)
            json_array_append_new(
                clusters, figure_json("core", core->name, figure_of(&item->readings.items[i], 1), true));
    }
    json_t *object = figure_json("event", item->spec, figure_of(item->readings.items, item->readings.count),
                                 item->readings.count);
    json_object_set_new(object, "user_only", json_boolean(item->counter.is_user_only));
    json_object_set_new(object, "clusters", clusters);
    return object;
}

static bool write_counts(struct job *job, struct error *error)
{
    AUTO(buffer_free) struct buffer text = {0};
    json_t *list = job->options->is_json ? json_array() : NULL;
    VEC_EACH (item, &job->items) {
        if (job->options->is_json)
            text.failed |= json_array_append_new(list, item_json(item)) != 0;
        else
            add_item_text(&text, item);
    }
    if (job->options->is_json)
        buffer_add_json_document(&text, list);
    if (!job->options->output)
        return buffer_drain(&text, STDERR_FILENO, error);
    return output_file_drain(&job->output, &text, error) && output_file_commit(&job->output, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const struct count_options *options = call->options;
    if (!call->operands.count)
        return FAIL_USAGE(error, "give the program to run");
    AUTO(job_close)
    struct job job = {.options = options, .catalog = {.root = options->root, .tables = options->tables}};
    struct child child;
    if (!prepare(&job, error) || !run_program(&job, call->operands.items, &child, error) ||
        !write_counts(&job, error))
        return STATUS_OWN_FAILURE;
    return child.status;
}

static const struct example examples[] = {
    {"Count the usual events", "unspool count -- ./app"},
    {"Count events of an Arm core by name",
     "unspool count -e INST_RETIRED:u,L1D_CACHE_REFILL,page-faults -- ./app"},
    {0},
};

const struct command count_command = {
    .name = "count",
    .operands = "[--] PROGRAM [ARGUMENT...]",
    .summary = "Count PMU events while a program runs",
    .description = "Counts for the program and all that it starts. An event that had to share its counter is "
                   "scaled, and marked so.\n"
                   "The exit status is the program's, or 125 if counting failed.",
    .examples = examples,
    .options = specs,
    .options_size = sizeof(struct count_options),
    .runs_program = true,
    .run = run,
};
