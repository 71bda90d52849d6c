#include "base/file.h"
#include "base/output_file.h"
#include "cli/command.h"
#include "cli/count_report.h"
#include "cli/process.h"
#include "record/child.h"

#include <unistd.h>

#define USUAL_EVENTS "task-clock,page-faults,cycles,instructions,branches,branch-misses"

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

/* Only of the usual events may some be missing: one that was asked for is worth no run without it. */
static bool run_program(struct counted_events *events, const struct count_options *options,
                        const char *const *command, struct child *child, struct error *error)
{
    AUTO_FREE char *path = program_path(command[0]);
    if (!path)
        return FAIL(error, "cannot run %s: no such program", command[0]);
    if (!child_hold(child, path, command, error))
        return false;
    allow_many_open_files();
    if (!counted_events_start(events, options->counts_all_cpus ? -1 : child->pid, !options->events.count,
                              error)) {
        child_cancel(child);
        return false;
    }
    if (!child_release(child, path, error))
        return false;
    child_wait(child);
    tell_signal(command[0], child->signal);
    return counted_events_stop(events, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const struct count_options *options = call->options;
    if (!call->operands.count)
        return FAIL_USAGE(error, "give the program to run");
    const word_list usual = {(const char *[]){USUAL_EVENTS}, 1, 0};
    AUTO(counted_events_free)
    struct counted_events events = {.catalog = {.root = options->root, .tables = options->tables}};
    AUTO(output_file_close) struct output_file output = {0};
    AUTO(buffer_free) struct buffer text = {0};
    struct child child;
    if (!counted_events_parse(&events, options->events.count ? &options->events : &usual, NULL, error) ||
        (options->output && !output_file_open(&output, options->output, error)) ||
        !run_program(&events, options, call->operands.items, &child, error))
        return STATUS_OWN_FAILURE;
    count_report_add(&text, &events, options->is_json);
    bool is_written = options->output
                          ? output_file_drain(&output, &text, error) && output_file_commit(&output, error)
                          : buffer_drain(&text, STDERR_FILENO, error);
    return is_written ? child.status : STATUS_OWN_FAILURE;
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
