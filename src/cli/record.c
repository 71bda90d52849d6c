/* `unspool record` traces on hardware (record/session.h), or else under the emulator (emulate/emulate.h). */
#include "base/number.h"
#include "cli/command.h"
#include "emulate/emulate.h"
#include "record/live/live_counts.h"
#include "record/samplers.h"
#include "record/self_test/self_test.h"
#include "record/session.h"
#include "record/setup.h"
#include "record/target.h"
#include "unspool/unspool.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

struct record_arguments {
    struct record_options record; /* the options that need no conversion */
    struct emulation_options emulation;
    word_list events, filters, only;
    id_vector pids, tids;
    const char *ring_sizes, *duration, *flush_period, *window, *every, *trigger_delay, *aux_sample;
    const char *counts, *counts_period;
    uint64_t sample_period, part_size;
    bool self_test;
    bool emulate, quiet, check, no_cache;
};

#define AT(field) offsetof(struct record_arguments, field)

static const struct option_spec specs[] = {
    {"event", 'e', OPTION_LIST, AT(events), "EVENT,...",
     "the trace, such as intel_pt/cyc/u, and events to count"},
    {"output", 'o', OPTION_TEXT, AT(record.output), "FILE", "where the capture goes; perf.data by default"},
    {"quiet", 'q', OPTION_FLAG, AT(quiet), NULL, "print only warnings and errors"},
    {"check", 0, OPTION_FLAG, AT(check), NULL, "say what this machine can record, and stop"},
    {"self-test", 0, OPTION_FLAG, AT(self_test), NULL,
     "trace a known program, and report whether it decodes right"},
    {"counts", 0, OPTION_TEXT, AT(counts), "FILE", "decode while recording, and keep only the counts"},
    {"counts-period", 0, OPTION_TEXT, AT(counts_period), "TIME",
     "how often that file is replaced; 10s by default"},
    {"pid", 'p', OPTION_IDS, AT(pids), "PID,...", "trace running processes"},
    {"tid", 't', OPTION_IDS, AT(tids), "TID,...", "trace running threads"},
    {"all-cpus", 'a', OPTION_FLAG, AT(record.all_cpus), NULL, "trace everything that runs"},
    {"cpu", 'C', OPTION_TEXT, AT(record.cpus), "LIST", "trace everything on these CPUs, such as 0-3,6"},
    {"per-thread", 0, OPTION_FLAG, AT(record.per_thread), NULL,
     "a ring for each thread; new ones are not traced"},
    {"mmap-pages", 'm', OPTION_TEXT, AT(ring_sizes), "N[,N]",
     "the rings of records and of trace: pages, or with K or M"},
    {"filter", 0, OPTION_LIST, AT(filters), "FILTER", "trace only some code, as in 'filter main'"},
    {"duration", 0, OPTION_TEXT, AT(duration), "TIME", "stop recording after this long"},
    {"window", 0, OPTION_TEXT, AT(window), "TIME", "trace only for this long at a time"},
    {"every", 0, OPTION_TEXT, AT(every), "TIME", "how often such a window opens"},
    {"count", 'c', OPTION_NUMBER, AT(sample_period), "N", "sample the other events once in every N"},
    {"aux-sample", 0, OPTION_TEXT, AT(aux_sample), "[=BYTES]",
     "keep only the trace before each sample; 4096 by default"},
    {"snapshot", 'S', OPTION_FLAG, AT(record.is_snapshot), NULL,
     "keep the last moments; save them on SIGUSR2 and at exit"},
    {"trigger", 0, OPTION_TEXT, AT(record.trigger), "FUNCTION[>TIME]",
     "save a snapshot at each call, or after each slower one"},
    {"trigger-delay", 0, OPTION_TEXT, AT(trigger_delay), "TIME",
     "go on tracing for this long before that snapshot"},
    {"max-snapshots", 0, OPTION_NUMBER, AT(record.max_snapshots), "N", "save no more than so many snapshots"},
    {"kcore", 0, OPTION_FLAG, AT(record.copies_kernel), NULL,
     "make the capture a folder, with the kernel's code"},
    {"flush-period", 0, OPTION_TEXT, AT(flush_period), "TIME",
     "how often an ETR is emptied: 100ms by default, and 0 is never"},
    {"no-buildid-cache", 'N', OPTION_FLAG, AT(no_cache), NULL, "do not copy the vdso into ~/.debug"},
    {"emulate", 0, OPTION_FLAG, AT(emulate), NULL, "run the program under QEMU, with no trace hardware"},
    {"sysroot", 0, OPTION_TEXT, AT(emulation.sysroot), "DIR", "where an emulated program's libraries are"},
    {"qemu", 0, OPTION_TEXT, AT(emulation.qemu), "PROGRAM", "the emulator; qemu-ARCHITECTURE by default"},
    {"only", 0, OPTION_LIST, AT(only), "PROGRAM",
     "of the emulated programs, trace only this; may be repeated"},
    {"wait", 0, OPTION_FLAG, AT(emulation.waits), NULL, "emulate until daemons have ended too"},
    {"qemu-log", 0, OPTION_FLAG, AT(emulation.reads_log), NULL, NULL},
    {"part-size", 0, OPTION_NUMBER, AT(part_size), "BYTES", NULL},
    {"addresses", 0, OPTION_TEXT, AT(emulation.address_folder), "DIR", NULL},
    {"interrupt-period", 0, OPTION_NUMBER, AT(emulation.disturbances.interrupt_period), "N", NULL},
    {"overflow-period", 0, OPTION_NUMBER, AT(emulation.disturbances.overflow_period), "N", NULL},
    {"sync-period", 0, OPTION_NUMBER, AT(emulation.disturbances.sync_period), "BYTES", NULL},
    {0},
};

/* Parses a number of pages, or of bytes if B, K, M or G follows. Empty text leaves the default. */
static bool parse_ring_size(char *text, uint64_t *size)
{
    static const char units[] = "BKMG";
    if (!text || !text[0])
        return true;
    char *last = text + strlen(text) - 1;
    const char *unit = strncmp(text, "0x", 2) == 0 ? NULL : strchr(units, toupper((unsigned char)*last));
    if (unit)
        *last = 0;
    if (!parse_number(text, size) || !*size || *size > UINT32_MAX)
        return false;
    *size *= unit ? BIT(10 * (unit - units)) : (uint64_t)getpagesize();
    return true;
}

static bool parse_ring_sizes(const char *text, struct record_options *options, struct error *error)
{
    AUTO_FREE char *copy = strdup(text);
    char *rest = copy;
    return (parse_ring_size(strsep(&rest, ","), &options->data_size) &&
            parse_ring_size(rest, &options->aux_size)) ||
           FAIL(error, "-m takes RECORDS[,TRACE], each in pages or with B, K, M or G, not '%s'", text);
}

static bool convert_arguments(const struct record_arguments *given, struct session *session,
                              struct error *error)
{
    struct record_options *options = &session->options;
    if (!options_parse_time("--duration", given->duration, &session->duration, error) ||
        !options_parse_time("--flush-period", given->flush_period, &options->flush_period, error) ||
        !options_parse_time("--window", given->window, &options->window, error) ||
        !options_parse_time("--every", given->every, &options->every, error))
        return false;
    if (given->window && (!options->window || options->window >= options->every))
        return FAIL(error, "--window takes a time above 0 that is shorter than that of --every");
    if (session->counters->all.count && (given->pids.count || given->tids.count || options->cpus))
        return FAIL(error, "%s can be counted for a program or with -a, but not with -p, -t or -C",
                    session->counters->all.items[0].spec);
    if (given->flush_period && !options->flush_period)
        options->flush_period = UINT64_MAX;
    return pid_list_add(&options->pids, given->pids.items, given->pids.count, error) &&
           pid_list_add(&options->tids, given->tids.items, given->tids.count, error);
}

static const char no_capture[] = "/dev/null";

static bool keeps_capture(const struct record_options *options)
{
    return options->output != no_capture;
}

static void tell_counts(const struct record_options *options)
{
    const struct live_counts *counts = options->tap ? options->tap->state : NULL;
    if (counts)
        tell_user("wrote %s: the counts of %s instructions", counts->path,
                  number_grouped(counts_totals(&counts->set.counts).instructions).text);
}

static void tell_warnings(const struct record_options *options, struct buffer *warnings)
{
    if (options->tap)
        live_counts_add_warnings(options->tap->state, warnings);
    for (size_t i = 0; warnings_get(warnings, i); i++)
        tell_user("%s", warnings_get(warnings, i));
}

static struct short_text snapshots_text(const struct record_options *options,
                                        const struct record_result *result)
{
    return options->is_snapshot
               ? text_printf(" in %" PRIu64 " snapshot%s", result->snapshots, plural(result->snapshots))
               : (struct short_text){""};
}

static void tell_summary(const struct record_options *options, const struct record_result *result)
{
    tell_counts(options);
    if (keeps_capture(options))
        tell_user("wrote %s: %s bytes, with %s of %s%s%s", options->output,
                  number_grouped(result->file_size).text, number_grouped(result->trace_size).text,
                  result->protocol, snapshots_text(options, result).text,
                  result->samples ? text_printf(", and %s sample%s", number_grouped(result->samples).text,
                                                plural(result->samples))
                                        .text
                                  : "");
}

static void suggest_last(const struct record_options *options, const struct record_result *result)
{
    bool is_default = strcmp(options->output, "perf.data") == 0;
    if (result->crash.pid && keeps_capture(options))
        tell_user("process %d crashed with %s; 'unspool last%s%s' shows what led to that", result->crash.pid,
                  signal_name(result->crash.signal).text, is_default ? "" : " ",
                  is_default ? "" : options->output);
}

/* The outcome is printed here and not left in an error, because the program may run on for a long time. */
static bool record_and_report(struct session *session, bool is_quiet)
{
    struct record_result result;
    struct error failure;
    if (!session->child.pid && !is_quiet && session->duration == UINT64_MAX)
        tell_user("recording; Ctrl-C ends it");
    bool ok = session_record(session, &result, &failure);
    tell_warnings(&session->options, &result.warnings);
    buffer_free(&result.warnings);
    if (!ok)
        tell_user("%s; recording has stopped, and what was written can be decoded", failure.message);
    else if (!is_quiet)
        tell_summary(&session->options, &result);
    if (ok && !is_quiet)
        suggest_last(&session->options, &result);
    if (!counters_stop(session->counters, &failure)) {
        tell_user("%s", failure.message);
        return false;
    }
    VEC_EACH (counter, &session->counters->all) {
        bool is_estimate = counter->total.time_counted < counter->total.time_wanted;
        tell_user("counted %s %s%s%s", number_grouped(counter->total.count).text, counter->spec,
                  counter->is_user_only ? " (user mode only)" : "",
                  is_estimate ? " (an estimate: it did not always have a counter)" : "");
    }
    return ok;
}

static int run_on_hardware(const struct record_arguments *given, const struct record_options *options,
                           struct counters *counters, struct error *error)
{
    AUTO_FREE char *cache = getenv("HOME") && !given->no_cache ? path_join(getenv("HOME"), ".debug") : NULL;
    struct session session = {.options = *options, .counters = counters, .duration = UINT64_MAX};
    session.options.build_id_cache = cache;
    int status = convert_arguments(given, &session, error) ? STATUS_OWN_FAILURE : STATUS_USAGE;
    if (status != STATUS_USAGE && session_start(&session, error)) {
        bool ok = record_and_report(&session, given->quiet);
        session_wait(&session);
        tell_signal(options->command[0], session.child.signal);
        status = ok ? session.child.status : STATUS_OWN_FAILURE;
    }
    VEC_FREE(&session.options.pids);
    VEC_FREE(&session.options.tids);
    return status;
}

static void tell_of_slow_source(void)
{
    tell_user(SLOW_SOURCE_NOTE);
}

static int run_emulated(const struct record_arguments *given, const struct record_options *options,
                        struct error *error)
{
    struct record_result result = {0};
    struct emulation_options emulation = given->emulation;
    emulation.only = given->only.items;
    emulation.only_count = given->only.count;
    emulation.before_slow_start = given->quiet || emulation.reads_log ? NULL : tell_of_slow_source;
    bool is_recorded = record_emulated(options, &emulation, &result, error);
    if (is_recorded) {
        tell_warnings(options, &result.warnings);
        tell_signal(options->command[0], result.signal);
    }
    if (is_recorded && !given->quiet)
        tell_counts(options);
    if (is_recorded && !given->quiet && keeps_capture(options))
        tell_user("wrote %s: %s bytes, %s of %s instructions in %" PRIu64 " thread%s%s%s", options->output,
                  number_grouped(result.file_size).text, result.protocol,
                  number_grouped(result.instructions).text, result.threads, plural(result.threads),
                  options->is_snapshot ? ", with the last moments" : "",
                  snapshots_text(options, &result).text);
    if (is_recorded && !given->quiet)
        suggest_last(options, &result);
    buffer_free(&result.warnings);
    return is_recorded ? result.status : STATUS_OWN_FAILURE;
}

/* Returns the name of a given option that the emulator cannot honour, or NULL. */
static const char *hardware_option(const struct record_arguments *given)
{
    const struct record_options *record = &given->record;
    const struct {
        bool is_given;
        const char *name;
    } options[] = {
        {given->pids.count, "-p"},   {given->tids.count, "-t"},          {record->all_cpus, "-a"},
        {record->cpus, "-C"},        {record->copies_kernel, "--kcore"}, {given->duration, "--duration"},
        {given->window, "--window"}, {given->sample_period, "-c"},       {given->aux_sample, "--aux-sample"}};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].is_given)
            return options[i].name;
    return NULL;
}

/* Without hardware, the emulator is used unasked, unless an option or an event shows that the user meant
 * hardware. */
static int choose_source_and_run(const struct record_arguments *given, const struct record_options *options,
                                 struct counters *counters, struct error *error)
{
    struct error absence;
    if (!given->emulate && trace_pmu_find("", &absence))
        return given->only.count || given->emulation.waits
                   ? FAIL_USAGE(error, "%s needs --emulate", given->only.count ? "--only" : "--wait")
                   : run_on_hardware(given, options, counters, error);
    if (options->samplers->all.count) {
        error_set(error, "%s is no trace, and is sampled only beside one from hardware",
                  options->samplers->all.items[0].spec);
        return STATUS_OWN_FAILURE;
    }
    if (counters->all.count) {
        error_set(error, "%s is no trace, and is counted only beside one from hardware; see 'unspool count'",
                  counters->all.items[0].spec);
        return STATUS_OWN_FAILURE;
    }
    if (!given->emulate && (hardware_option(given) || options->event)) {
        *error = absence;
        if (hardware_option(given))
            error_prefix(error, "cannot use %s", hardware_option(given));
        else
            error_prefix(error, "cannot record %s (add --emulate to run the program under QEMU)",
                         options->event);
        return STATUS_OWN_FAILURE;
    }
    if (!given->emulate)
        tell_user(
            "this machine has no trace hardware (no intel_pt or cs_etm PMU), so the program is emulated");
    return run_emulated(given, options, error);
}

static int run_with_counts(const struct record_arguments *given, struct record_options options,
                           struct counters *counters, struct error *error)
{
    AUTO(live_counts_close) struct live_counts counts = {given->counts, .part_size = given->part_size};
    if (!options_parse_time("--counts-period", given->counts_period, &counts.period, error))
        return STATUS_USAGE;
    if (given->counts_period && !counts.period)
        return FAIL_USAGE(error, "--counts-period takes a time above 0");
    if (!output_check(NULL, given->counts, OUTPUT_COUNTS, error) ||
        !live_counts_open(&counts, given->emulate || !trace_pmu_find("", &(struct error){0}), error))
        return STATUS_OWN_FAILURE;
    options.tap = &counts.tap;
    return choose_source_and_run(given, &options, counters, error);
}

static bool record_for_self_test(const void *context, const struct record_options *options,
                                 struct record_result *result, struct error *error)
{
    const struct record_arguments *given = context;
    if (given->emulate)
        return record_emulated(options, &given->emulation, result, error);
    struct counters none = {0};
    struct session session = {.options = *options, .counters = &none, .duration = UINT64_MAX};
    if (!session_start(&session, error))
        return false;
    bool ok = session_record(&session, result, error);
    session_wait(&session);
    return ok;
}

static int run_self_test(const struct record_arguments *given, const char *recorder, struct error *error)
{
    struct self_test test = {given->record.output ? given->record.output : "unspool-self-test", recorder,
                             given->emulate, record_for_self_test, .context = given};
    bool ok = self_test_run(&test, error) && buffer_drain(&test.report, STDOUT_FILENO, error);
    buffer_free(&test.report);
    return ok && test.has_passed ? STATUS_OK : STATUS_FAILED;
}

/* Returns what is wrong with the options as a whole, or NULL. */
static const char *find_conflict(const struct record_arguments *given, const struct samplers *samplers)
{
    const struct record_options *record = &given->record;
    bool is_snapshot = record->is_snapshot || record->trigger, is_sampled = samplers_aux_size(samplers);
    const struct {
        bool applies;
        const char *text;
    } conflicts[] = {
        {!given->window != !given->every, "--window and --every go together"},
        {given->trigger_delay && !record->trigger, "--trigger-delay needs --trigger"},
        {record->max_snapshots && !is_snapshot, "--max-snapshots needs --snapshot or --trigger"},
        {given->counts_period && !given->counts, "--counts-period needs --counts"},
        {(given->aux_sample || given->sample_period) && !samplers->all.count,
         "-c and --aux-sample need an event to sample, as in -e intel_pt//u,branch-misses:u"},
        {is_sampled && is_snapshot,
         "--aux-sample keeps trace only in samples, so it does not go with snapshots"},
        {given->counts && (is_snapshot || is_sampled || record->copies_kernel),
         "--counts decodes a stream of trace, so it does not go with snapshots, --aux-sample or --kcore"},
        {given->counts && record->output && output_paths_collide(given->counts, record->output),
         "--counts and -o name the same file"},
    };
    for (size_t i = 0; i < COUNT_OF(conflicts); i++)
        if (conflicts[i].applies)
            return conflicts[i].text;
    return NULL;
}

/* Sorts the events into the trace, those that are sampled and those that are counted. */
static bool parse_events(const struct record_arguments *given, struct samplers *samplers,
                         struct counters *counters, char **trace, struct error *error)
{
    enum { DEFAULT_AUX_SAMPLE_SIZE = 4096 };
    AUTO(name_list_free) name_list rest = {0};
    samplers->period = given->sample_period;
    samplers->aux_size = given->aux_sample ? DEFAULT_AUX_SAMPLE_SIZE : 0;
    if (given->aux_sample && given->aux_sample[0] &&
        (!parse_number(given->aux_sample, &samplers->aux_size) || !samplers->aux_size))
        return FAIL(error, "--aux-sample takes a number of bytes above 0, not '%s'", given->aux_sample);
    VEC_EACH (list, &given->events)
        if (!samplers_take(samplers, *list, &rest, error))
            return false;
    return counters_parse(counters, (const char *const *)rest.items, rest.count, trace, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const struct record_arguments *given = call->options;
    struct record_options options = given->record;
    if (given->check) {
        AUTO(buffer_free) struct buffer report = {0};
        bool is_ready = recorder_check(&report);
        emulator_check(&given->emulation, &report);
        return buffer_drain(&report, STDOUT_FILENO, error) && is_ready ? STATUS_OK : STATUS_FAILED;
    }
    struct short_text recorder = text_printf("unspool %s", unspool_version());
    if (given->self_test)
        return call->operands.count || given->events.count
                   ? FAIL_USAGE(error, "--self-test has a program and events of its own")
                   : run_self_test(given, recorder.text, error);
    if (given->emulate && hardware_option(given))
        return FAIL_USAGE(error, "%s needs trace hardware, so it does not go with --emulate",
                          hardware_option(given));
    if (!call->operands.count && !given->pids.count && !given->tids.count && !options.all_cpus &&
        !options.cpus)
        return FAIL_USAGE(error, "give the program to record, or one of -p, -t, -a and -C");
    if ((given->ring_sizes && !parse_ring_sizes(given->ring_sizes, &options, error)) ||
        !options_parse_time("--trigger-delay", given->trigger_delay, &options.trigger_delay, error))
        return STATUS_USAGE;
    AUTO(buffer_free) struct buffer filter = {0};
    VEC_EACH (text, &given->filters)
        buffer_printf(&filter, "%s%s", filter.size ? "," : "", *text);
    options.filter = given->filters.count ? buffer_text(&filter) : NULL;
    options.is_snapshot |= options.trigger != NULL;
    AUTO(counters_free) struct counters counters = {0};
    AUTO_FREE char *trace = NULL;
    AUTO(samplers_free) struct samplers samplers = {0};
    if (!parse_events(given, &samplers, &counters, &trace, error))
        return STATUS_OWN_FAILURE;
    if (find_conflict(given, &samplers))
        return FAIL_USAGE(error, "%s", find_conflict(given, &samplers));
    options.samplers = &samplers;
    options.recorder = recorder.text;
    options.command = call->operands.items;
    options.event = trace;
    options.output = options.output ? options.output : given->counts ? no_capture : "perf.data";
    if (!output_check(NULL, options.output, OUTPUT_CAPTURE, error))
        return STATUS_OWN_FAILURE;
    return given->counts ? run_with_counts(given, options, &counters, error)
                         : choose_source_and_run(given, &options, &counters, error);
}

static const struct example examples[] = {
    {"Trace a program and its threads", "unspool record -- ./app"},
    {"Trace a running process for a moment, with cycle counts",
     "unspool record -e intel_pt/cyc/u -p 4242 --duration 50ms"},
    {"Keep only what led up to a call of abort", "unspool record --trigger abort -- ./app"},
    {"Trace one program wherever a script runs it", "unspool record --emulate --only ./app -- sh -c ./app"},
    {"Trace a program for another architecture",
     "unspool record --emulate -e cs_etm/retstack/u -o arm.data -- ./app-aarch64"},
    {0},
};

const struct command record_command = {
    .name = "record",
    .operands = "[--] [PROGRAM [ARGUMENT...]]",
    .summary = "Trace a program, a process or the machine into a perf.data",
    .description = "Without trace hardware, the program runs under QEMU, and time counts its instructions. A "
                   "file that is replaced is kept as FILE.old.\n"
                   "The exit status is the program's, or 125 if recording failed.",
    .examples = examples,
    .options = specs,
    .options_size = sizeof(struct record_arguments),
    .runs_program = true,
    .run = run,
};
