#include "cli/record_hardware.h"

#include "base/file.h"
#include "base/number.h"
#include "cli/process.h"
#include "record/linker_steps.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

struct session {
    const struct record_request *request;
    struct counted_events *events;
    struct recorder_options options;
    struct buffer filter;
    char *program, *cache;
    uint64_t duration;
    bool is_quiet;
    struct child child; /* if there is a program */
    struct recorder *recorder;
    int signals; /* a descriptor that can be read while one is pending */
};

static void session_free(struct session *session)
{
    pid_list_free(&session->options.scope.pids);
    pid_list_free(&session->options.scope.tids);
    buffer_free(&session->filter);
    free(session->program);
    free(session->cache);
    if (session->signals >= 0)
        close(session->signals);
}

const char *hardware_option_given(const struct hardware_options *given)
{
    const struct {
        bool is_given;
        const char *name;
    } options[] = {
        {given->pids.count, "-p"},     {given->tids.count, "-t"},          {given->all_cpus, "-a"},
        {given->cpus, "-C"},           {given->filters.count, "--filter"}, {given->snapshot, "--snapshot"},
        {given->trigger, "--trigger"}, {given->kcore, "--kcore"},          {given->duration, "--duration"}};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].is_given)
            return options[i].name;
    return NULL;
}

bool hardware_has_target(const struct hardware_options *given)
{
    return given->pids.count || given->tids.count || given->all_cpus || given->cpus;
}

static bool copy_ids(const id_vector *given, pid_list *ids, struct error *error)
{
    VEC_EACH (id, given) {
        if (!*id || *id > INT32_MAX)
            return FAIL(error, "%" PRIu64 " is no process or thread id", *id);
        if (!VEC_PUSH(ids, (pid_t)*id))
            return FAIL_MEMORY(error);
    }
    return true;
}

/* Pages, or bytes with B, K, M or G. Nothing means the default. */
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

static bool parse_ring_sizes(const char *text, struct recorder_options *options, struct error *error)
{
    AUTO_FREE char *copy = strdup(text);
    char *rest = copy;
    return (parse_ring_size(strsep(&rest, ","), &options->records_size) &&
            parse_ring_size(rest, &options->trace_size)) ||
           FAIL(error, "-m takes RECORDS[,TRACE], each in pages or with B, K, M or G, not '%s'", text);
}

static bool parse_options(struct session *session, const struct hardware_options *given, struct error *error)
{
    const struct record_request *request = session->request;
    struct recorder_options *options = &session->options;
    VEC_EACH (filter, &given->filters)
        buffer_printf(&session->filter, "%s%s", session->filter.size ? "," : "", *filter);
    session->cache = getenv("HOME") && !given->no_cache ? path_join(getenv("HOME"), ".debug") : NULL;
    *options = (struct recorder_options){
        .output = request->output,
        .scope = {.cpus = given->cpus, .all_cpus = given->all_cpus, .per_thread = given->per_thread},
        .event = request->event,
        .filter = given->filters.count ? buffer_text(&session->filter) : NULL,
        .trigger = given->trigger,
        .is_snapshot = given->snapshot || given->trigger,
        .copies_kernel = given->kcore,
        .build_id_cache = session->cache,
        .recorder = request->recorder,
        .command_line = request->command_line};
    if (!options_parse_time("--duration", given->duration, &session->duration, error) ||
        !options_parse_time("--flush-period", given->flush_period, &options->flush_period, error))
        return false;
    if (session->events->all.count && (given->pids.count || given->tids.count || given->cpus))
        return FAIL(error, "%s can be counted for a program or with -a, but not with -p, -t or -C",
                    session->events->all.items[0].spec);
    if (given->flush_period && !options->flush_period)
        options->flush_period = UINT64_MAX;
    return copy_ids(&given->pids, &options->scope.pids, error) &&
           copy_ids(&given->tids, &options->scope.tids, error) &&
           (!given->ring_sizes || parse_ring_sizes(given->ring_sizes, options, error));
}

static bool attaches(const struct session *session)
{
    return session->options.scope.pids.count || session->options.scope.tids.count;
}

static bool hold_program(struct session *session, struct error *error)
{
    const char *const *program = session->request->program;
    if (!program[0])
        return true;
    session->program = program_path(program[0]);
    if (!session->program)
        return FAIL(error, "cannot find the program %s", program[0]);
    if (!child_hold(&session->child, session->program, program, error))
        return false;
    session->options.scope.held = session->child.pid;
    session->options.program = attaches(session) ? NULL : session->program;
    return true;
}

/* After the program's fork, so that it inherits none of this. There is a descriptor for each thread on each
 * CPU. */
static bool prepare_process(struct session *session, struct error *error)
{
    allow_many_open_files();
    sigset_t watched = child_relayed_signals();
    sigaddset(&watched, SIGUSR2);
    sigaddset(&watched, SIGCHLD);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    session->signals = signalfd(-1, &watched, SFD_CLOEXEC);
    return session->signals >= 0 || FAIL_ERRNO(error, "cannot wait for signals");
}

static bool release_program(struct session *session, struct error *error)
{
    if (!session->program)
        return true;
    return session->options.trigger && !attaches(session)
               ? release_with_trigger(&session->child, session->program, session->recorder, error)
               : child_release(&session->child, session->program, error);
}

static bool begin(struct session *session, struct error *error)
{
    if (!hold_program(session, error))
        return false;
    bool is_ready =
        prepare_process(session, error) && (session->recorder = recorder_open(&session->options, error)) &&
        counted_events_start(session->events, session->options.scope.all_cpus ? -1 : session->child.pid,
                             false, error) &&
        recorder_start(session->recorder, error);
    if (!is_ready && session->program)
        child_cancel(&session->child);
    if (is_ready && release_program(session, error))
        return true;
    if (session->recorder)
        recorder_abandon(session->recorder);
    return false;
}

static bool take_signals(sigset_t signals)
{
    bool has_come = false;
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        has_come = true;
    return has_come;
}

static bool take_signal(int number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    return take_signals(signals);
}

static bool is_over(struct session *session)
{
    take_signal(SIGCHLD);
    if (session->program ? child_poll(&session->child) : take_signals(child_relayed_signals()))
        return true;
    return recorder_has_ended(session->recorder);
}

static bool follow(struct session *session, struct error *error)
{
    uint64_t start = recorder_now();
    if (!session->program && !session->is_quiet && session->duration == UINT64_MAX)
        tell_user("recording; Ctrl-C ends it");
    for (uint64_t passed = 0; passed < session->duration && !is_over(session);
         passed = recorder_now() - start) {
        recorder_wait(session->recorder, session->signals, session->duration - passed);
        if (take_signal(SIGUSR2) && session->options.is_snapshot &&
            !recorder_snapshot(session->recorder, error))
            return false;
        if (!recorder_drain(session->recorder, error))
            return false;
    }
    return true;
}

void tell_warnings(const struct buffer *warnings)
{
    for (size_t i = 0; warnings_get(warnings, i); i++)
        tell_user("%s", warnings_get(warnings, i));
}

static void report(const struct session *session, const struct recorder_summary *summary)
{
    char snapshots[48] = "";
    if (session->options.is_snapshot)
        snprintf(snapshots, sizeof snapshots, " in %" PRIu64 " snapshot%s", summary->snapshots,
                 plural(summary->snapshots));
    tell_user("wrote %s: %s bytes, with %s of %s%s", session->options.output,
              number_grouped(summary->file_size).text, number_grouped(summary->trace_size).text,
              summary->protocol, snapshots);
}

static bool report_counts(struct counted_events *events, struct error *error)
{
    if (!counted_events_stop(events, error))
        return false;
    VEC_EACH (event, &events->all) {
        struct figure figure = figure_of(event->readings.items, event->readings.count);
        bool is_estimate = figure.sum.time_counted < figure.sum.time_wanted;
        tell_user("counted %s %s%s%s", number_grouped(figure.count).text, event->spec,
                  event->counter.is_user_only ? " (user mode only)" : "",
                  is_estimate ? " (an estimate: it did not always have a counter)" : "");
    }
    return true;
}

/* The file is finished and any failure is told at once, as the program may run on for long. */
static bool record(struct session *session)
{
    struct recorder_summary summary;
    struct error failure, later;
    bool is_whole = follow(session, &failure);
    is_whole &= recorder_close(session->recorder, &summary, is_whole ? &failure : &later);
    tell_warnings(&summary.warnings);
    buffer_free(&summary.warnings);
    if (!is_whole)
        tell_user("%s; recording has stopped, and what was written can be decoded", failure.message);
    else if (!session->is_quiet)
        report(session, &summary);
    if (report_counts(session->events, &failure))
        return is_whole;
    tell_user("%s", failure.message);
    return false;
}

/* Beside -p or -t, a program only says how long to record. */
static int finish_program(struct session *session)
{
    struct child *child = &session->child;
    bool is_timer = attaches(session) && !child_poll(child);
    if (is_timer)
        kill(child->pid, SIGTERM);
    sigaddset(&child->old_mask, SIGUSR2);
    child_wait(child);
    if (is_timer)
        return STATUS_OK;
    tell_signal(session->request->program[0], child->signal);
    return child->status;
}

int record_on_hardware(const struct hardware_options *given, const struct record_request *request,
                       struct counted_events *events, bool is_quiet, struct error *error)
{
    AUTO(session_free)
    struct session session = {
        .request = request, .events = events, .duration = UINT64_MAX, .is_quiet = is_quiet, .signals = -1};
    if (!parse_options(&session, given, error))
        return STATUS_USAGE;
    if (!begin(&session, error))
        return STATUS_OWN_FAILURE;
    bool is_whole = record(&session);
    int status = session.program ? finish_program(&session) : STATUS_OK;
    return is_whole ? status : STATUS_OWN_FAILURE;
}
