/* `unspool count` counts PMU events and metrics for a program, for running threads or for whole CPUs. */
#include "base/number.h"
#include "cli/command.h"
#include "cli/count_report.h"
#include "cli/events.h"
#include "record/counting/count_session.h"

#include <unistd.h>

#define DEFAULT_EVENTS "task-clock,page-faults,cycles,instructions,branches,branch-misses"

enum { MILLISECOND = 1000000 };

struct count_options {
    word_list events, metrics;
    id_vector pids, tids;
    const char *cpus, *interval, *repeat, *separator, *output, *root, *tables;
    bool is_json, counts_all_cpus;
};

#define AT(field) offsetof(struct count_options, field)

static const struct option_spec specs[] = {
    {"event", 'e', OPTION_LIST, AT(events), "SPEC,...", "what to count; {a,b} counts events together"},
    {"metrics", 'M', OPTION_LIST, AT(metrics), "NAME,...",
     "metrics of an Arm core, groups of them, or topdown"},
    {"pid", 'p', OPTION_IDS, AT(pids), "PID,...", "count for running processes"},
    {"tid", 't', OPTION_IDS, AT(tids), "TID,...", "count for running threads"},
    {"all-cpus", 'a', OPTION_FLAG, AT(counts_all_cpus), NULL, "count for the whole machine"},
    {"cpu", 'C', OPTION_TEXT, AT(cpus), "LIST", "count everything on these CPUs, such as 0-3,6"},
    {"interval-print", 'I', OPTION_TEXT, AT(interval), "TIME",
     "report this often; a plain number is milliseconds"},
    {"repeat", 'r', OPTION_TEXT, AT(repeat), "N", "run the program N times; give the mean and its spread"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE", "where to write; standard error by default"},
    {"field-separator", 'x', OPTION_TEXT, AT(separator), "TEXT", "write CSV, with the fields of perf stat"},
    {"json", 0, OPTION_FLAG, AT(is_json), NULL, "write a JSON list"},
    {"tables", 0, OPTION_TEXT, AT(tables), "PATH",
     "also the events and metrics in Arm's or Linux's JSON tables"},
    {"root", 0, OPTION_TEXT, AT(root), "DIR", NULL},
    {0},
};

struct count {
    struct counters counters;
    struct metric_counters metrics;
    struct count_session unstarted; /* each run gets a copy */
    uint64_t repeats;
    struct count_runs runs;
    struct count_report report;
    struct output_file output; /* has no name for standard error */
    int status;                /* the program's last that was not 0 */
};

static void count_free(struct count *count)
{
    output_file_close(&count->output);
    buffer_free(&count->report.text);
    count_runs_free(&count->runs);
    VEC_FREE(&count->unstarted.options.pids);
    VEC_FREE(&count->unstarted.options.tids);
    metric_counters_free(&count->metrics);
    counters_free(&count->counters);
}

/* As in perf stat, a number without a unit is milliseconds. */
static bool parse_interval(const char *text, uint64_t *interval)
{
    bool has_unit = text[strspn(text, "0123456789.")];
    return parse_duration(text_printf("%s%s", text, has_unit ? "" : "ms").text, interval) &&
           *interval >= MILLISECOND;
}

static bool convert_options(const struct invocation *call, struct count *count, struct error *error)
{
    const struct count_options *given = call->options;
    struct record_options *target = &count->unstarted.options;
    bool attaches = given->pids.count || given->tids.count;
    if (!call->operands.count && !attaches && !given->counts_all_cpus && !given->cpus)
        return FAIL(error, "give the program to run, or one of -p, -t, -a and -C");
    if (attaches && given->counts_all_cpus)
        return FAIL(error, "-a counts every process, so it does not go with -p or -t");
    if (given->interval && !parse_interval(given->interval, &count->unstarted.interval))
        return FAIL(error, "-I takes a time of 1ms or more, such as 100 or 2s, not '%s'", given->interval);
    if (given->repeat && (!parse_number(given->repeat, &count->repeats) || !count->repeats))
        return FAIL(error, "-r takes a number of runs from 1 up, not '%s'", given->repeat);
    if (given->repeat && (given->interval || !call->operands.count))
        return FAIL(error, "-r needs a program to repeat, and does not go with -I");
    if (given->separator && (given->is_json || !given->separator[0]))
        return FAIL(error, "-x takes a separator such as ',', and does not go with --json");
    *target = (struct record_options){
        .command = call->operands.items, .cpus = given->cpus, .all_cpus = given->counts_all_cpus};
    count->report.separator =
        given->separator && strcmp(given->separator, "\\t") == 0 ? "\t" : given->separator;
    count->report.is_json = given->is_json;
    count->report.has_intervals = given->interval;
    return pid_list_add(&target->pids, given->pids.items, given->pids.count, error) &&
           pid_list_add(&target->tids, given->tids.items, given->tids.count, error);
}

static bool choose_events(const struct count_options *given, struct count *count, struct error *error)
{
    /* A machine may lack some default events. But without one that the user named, a run is pointless. */
    bool uses_defaults = !given->events.count && !given->metrics.count;
    const word_list lists =
        uses_defaults ? (word_list){(const char *[]){DEFAULT_EVENTS}, 1, 0} : given->events;
    count->counters = (struct counters){.catalog = {.root = given->root, .tables = given->tables},
                                        .may_be_unsupported = uses_defaults};
    bool ok = counters_parse(&count->counters, lists.items, lists.count, NULL, error) &&
              metric_counters_parse(&count->metrics, given->metrics.items, given->metrics.count, error);
    /* What the tables leave out is mostly metrics, so a count of events alone is spared the list. */
    if (!ok || given->metrics.count)
        tell_table_warnings(&count->counters.catalog);
    return ok;
}

static bool write_report(struct count *count, struct error *error)
{
    return count->output.name ? output_file_drain(&count->output, &count->report.text, error)
                              : buffer_drain(&count->report.text, STDERR_FILENO, error);
}

/* Sets `was_interrupted` if the program is not to be run again. */
static bool run_once(struct count *count, bool *was_interrupted, struct error *error)
{
    struct count_session session = count->unstarted;
    if (!count_session_start(&session, error))
        return false;
    do {
        if (!count_session_read(&session, error))
            return false;
        if (!session.interval)
            continue;
        count->report.time = session.passed;
        count_report_add(&count->report);
        if (!write_report(count, error))
            return false;
    } while (!session.is_over);
    tell_signal(session.options.command[0], session.child.signal);
    count->status = session.child.status ? session.child.status : count->status;
    *was_interrupted = session.was_interrupted || session.child.signal;
    return true;
}

/* A run that was cut short would spoil the mean, so it counts only if there is no other. */
static bool run_repeatedly(struct count *count, struct error *error)
{
    bool was_interrupted = false;
    while (count->runs.count < count->repeats && !was_interrupted)
        if (!run_once(count, &was_interrupted, error) ||
            ((!was_interrupted || !count->runs.count) &&
             !count_runs_add(&count->runs, &count->metrics, error)))
            return false;
    count_runs_average(&count->runs, &count->metrics);
    if (!count->report.is_json && !count->report.separator)
        buffer_printf(&count->report.text, "# the mean of %s run%s\n", number_grouped(count->runs.count).text,
                      plural(count->runs.count));
    return true;
}

static int run(const struct invocation *call, struct error *error)
{
    const struct count_options *given = call->options;
    AUTO(count_free)
    struct count count = {.metrics.counters = &count.counters,
                          .unstarted.metrics = &count.metrics,
                          .report = {.metrics = &count.metrics, .runs = &count.runs}};
    bool was_interrupted;
    if (!convert_options(call, &count, error)) {
        error->code = ERROR_ARGUMENT;
        return STATUS_USAGE;
    }
    if (!choose_events(given, &count, error) ||
        (given->output && !output_open(&count.output, NULL, given->output,
                                       given->is_json ? OUTPUT_JSON : OUTPUT_TEXT, error)) ||
        !(count.repeats ? run_repeatedly(&count, error) : run_once(&count, &was_interrupted, error)))
        return STATUS_OWN_FAILURE;
    if (!given->interval)
        count_report_add(&count.report);
    count_report_finish(&count.report);
    bool is_written =
        write_report(&count, error) && (!given->output || output_file_commit(&count.output, error));
    return is_written ? count.status : STATUS_OWN_FAILURE;
}

static const struct example examples[] = {
    {"Count the usual events", "unspool count -- ./app"},
    {"Find why an Arm core stalls", "unspool count -M topdown -- ./app"},
    {"Count events of an Arm core by name",
     "unspool count -e INST_RETIRED:u,L1D_CACHE_REFILL,page-faults -- ./app"},
    {"Write CSV once a second", "unspool count -I 1000 -x, -- ./app"},
    {0},
};

const struct command count_command = {
    .name = "count",
    .operands = "[[--] PROGRAM [ARGUMENT...]]",
    .summary = "Count PMU events and metrics while a program runs",
    .description =
        "Counts for the program and all that it starts. An event that had to share its counter is "
        "scaled, and marked so. 'unspool events' lists the events and, with --metrics, the metrics.\n"
        "With -p, -t, -a or -C, the program only sets how long to count. Without one, Ctrl-C ends the "
        "count.\n"
        "The exit status is the program's, or 125 if counting failed.",
    .examples = examples,
    .options = specs,
    .options_size = sizeof(struct count_options),
    .runs_program = true,
    .run = run,
};
