#include "record/self_test/self_test.h"

#include "base/number.h"
#include "decode/driver.h"
#include "pmu/system.h"
#include "record/recorder.h"
#include "record/self_test/known_program.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/utsname.h>

/* A trial is optional if hardware may lack its terms. */
static const struct trial {
    const char *name, *event;
    bool per_thread, is_snapshot, is_optional;
} trials[] = {
#ifdef __x86_64__
    {"default", .event = "intel_pt//u"},
    {"per-thread", "intel_pt//u", .per_thread = true},
    {"snapshot", "intel_pt//u", .per_thread = true, .is_snapshot = true},
    {"noretcomp", .event = "intel_pt/noretcomp,psb_period=0/u"},
    {"cyc", .event = "intel_pt/cyc/u", .is_optional = true},
#else
    {"default", .event = "cs_etm//u"},
    {"per-thread", "cs_etm//u", .per_thread = true},
    {"snapshot", "cs_etm//u", .per_thread = true, .is_snapshot = true},
    {"retstack", .event = "cs_etm/retstack/u", .is_optional = true},
    {"cycacc", .event = "cs_etm/cycacc/u", .is_optional = true},
    {"broadcast", .event = "cs_etm/branch_broadcast/u", .is_optional = true},
#endif
};

static bool list_addresses(const struct sink_state *state, const struct flow_batch *batch)
{
    address_list *addresses = state->whole;
    const struct graph *graph = batch->code.graph;
    struct block_visit visit;
    for (size_t i = 0; i < batch->count; i++) {
        for (const uint32_t *path = path_of(graph, batch->runs[i]); path_read(graph, &path, &visit);) {
            uint64_t starts = visit_ran(&visit) ? graph->blocks.all[visit.block].starts : 0;
            unsigned shift = isa_alignment_shift(block_isa(graph, visit.block));
            for (; starts; starts &= starts - 1)
                if (!VEC_PUSH(addresses,
                              code_address(&batch->code, visit.block) + (lowest_bit(starts) << shift)))
                    return FAIL_MEMORY(state->error);
        }
    }
    return true;
}

static void add_note(struct buffer *report, const char *text)
{
    buffer_printf(report, "%17s%s\n", "", text);
}

static struct short_text address_text(const address_list *addresses, size_t index)
{
    return index < addresses->count ? text_printf("%" PRIx64, addresses->items[index])
                                    : text_printf("nothing");
}

static bool add_verdict(struct buffer *report, const address_list *truth, const address_list *found,
                        const struct gap_log *gaps)
{
    size_t same = 0;
    while (same < MIN(truth->count, found->count) && truth->items[same] == found->items[same])
        same++;
    bool is_right = same == truth->count && same == found->count && !gaps->total;
    buffer_printf(report, "%s: %s instructions", is_right ? "right" : "WRONG",
                  number_grouped(found->count).text);
    if (same < MAX(truth->count, found->count))
        buffer_printf(report, "; number %s is %s, and should be %s", number_grouped(same + 1).text,
                      address_text(found, same).text, address_text(truth, same).text);
    buffer_add_byte(report, '\n');
    VEC_EACH (gap, &gaps->kept)
        add_note(report,
                 text_printf("gap at offset %#" PRIx64 ": %s", gap->offset, gap_cause_text(gap->cause)).text);
    return is_right;
}

static bool check_capture(struct buffer *report, const char *path, const address_list *truth)
{
    static const struct sink sink = {ORDER_BY_TIME, {.time = true}, .take = list_addresses};
    AUTO_FREE address_list found = {0};
    AUTO(gap_log_free) struct gap_log gaps = {.keep_limit = 3};
    struct error error;
    struct capture *capture = capture_open(path, &(struct capture_options){0}, &error);
    bool is_decoded = capture && driver_run(&(struct decode_job){capture, &(struct decode_options){.jobs = 1},
                                                                 &sink, &found, &gaps, .error = &error});
    bool is_right = is_decoded && add_verdict(report, truth, &found, &gaps);
    if (!is_decoded)
        buffer_printf(report, "WRONG: %s\n", error.message);
    for (size_t i = 0; capture && i < capture->warnings.count; i++)
        add_note(report, capture->warnings.items[i]);
    capture_close(capture);
    return is_right;
}

/* The program is over before a sink is full, so the sink is never flushed, which would lose trace. */
static bool run_trial(struct self_test *test, const struct trial *trial, const char *program,
                      const address_list *truth)
{
    struct short_text path = text_printf("%s/%s.data", test->folder, trial->name);
    const struct record_options options = {.output = path.text,
                                           .recorder = test->recorder,
                                           .command = (const char *const[]){program, NULL},
                                           .event = trial->event,
                                           .per_thread = trial->per_thread,
                                           .is_snapshot = trial->is_snapshot,
                                           .flush_period = UINT64_MAX};
    struct record_result result = {0};
    struct error error;
    bool is_recorded = test->record(test->context, &options, &result, &error);
    bool is_optional = !is_recorded && trial->is_optional && error.code == ERROR_INPUT;
    buffer_printf(&test->report, "%-17s", text_printf("%s:", trial->name).text);
    if (!is_recorded)
        buffer_printf(&test->report, "%s: %s\n", is_optional ? "not tried" : "FAILED", error.message);
    bool has_passed = is_recorded ? check_capture(&test->report, path.text, truth) : is_optional;
    for (size_t i = 0; warnings_get(&result.warnings, i); i++)
        add_note(&test->report, warnings_get(&result.warnings, i));
    buffer_free(&result.warnings);
    return has_passed;
}

/* The lines that identify the first CPU. */
static void describe_cpu(struct buffer *report)
{
    static const char *const keys[] = {"model name", "cpu family",  "model\t",
                                       "stepping",   "microcode",   "CPU implementer",
                                       "CPU part",   "CPU variant", "CPU revision"};
    AUTO_FREE char *text = system_read("/proc", "cpuinfo");
    for (size_t i = 0; text && i < COUNT_OF(keys); i++) {
        const char *line = strstr(text, keys[i]), *value = line ? strchr(line, ':') : NULL;
        if (value)
            buffer_printf(report, "%-16s%.*s\n",
                          text_printf("%.*s:", (int)strcspn(keys[i], "\t"), keys[i]).text,
                          (int)strcspn(value + 1, "\n"), value + 1);
    }
}

bool self_test_run(struct self_test *test, struct error *error)
{
    AUTO_FREE address_list truth = {0};
    struct short_text program = text_printf("%s/known", test->folder);
    struct buffer *report = &test->report;
    struct utsname host = {0};
    uname(&host);
    buffer_printf(report, "recorder:        %s%s\nkernel:          %s on %s\n", test->recorder,
                  test->is_emulated ? ", emulating" : "", host.release, host.machine);
    describe_cpu(report);
    if (!test->is_emulated && !recorder_check(report)) {
        buffer_add_text(report, "self-test:       not made, as no program can be traced on hardware here\n");
        return true;
    }
    if (mkdir(test->folder, 0777) != 0 && errno != EEXIST)
        return FAIL_ERRNO(error, "cannot create %s", test->folder);
    if (!known_program_write(program.text, error) || !known_program_step(program.text, &truth, error))
        return false;
    buffer_printf(report, "single-stepped:  %s instructions\n", number_grouped(truth.count).text);
    test->has_passed = true;
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        test->has_passed &= run_trial(test, &trials[i], program.text, &truth);
    buffer_printf(report, "self-test:       %s; the program and its captures are in %s\n",
                  test->has_passed ? "passed" : "FAILED", test->folder);
    return true;
}
