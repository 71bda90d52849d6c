#include "base/file.h"
#include "base/number.h"
#include "cli/command.h"
#include "record/emulated.h"
#include "unspool/unspool.h"

#include <inttypes.h>
#include <unistd.h>

struct record_options {
    const char *event, *output;
    bool emulate, quiet;
    struct emulation_options emulation;
};

#define AT(field) offsetof(struct record_options, field)

static const struct option_spec options[] = {
    {"event", 'e', OPTION_TEXT, AT(event), "EVENT", "the trace and its options, such as intel_pt/cyc/u"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE", "where the capture goes (default perf.data)"},
    {"quiet", 'q', OPTION_FLAG, AT(quiet), NULL, "print only warnings and errors"},
    {"emulate", 0, OPTION_FLAG, AT(emulate), NULL, "run the program under QEMU, with no trace hardware"},
    {"sysroot", 0, OPTION_TEXT, AT(emulation.sysroot), "DIR", "where an emulated program's libraries are"},
    {"qemu", 0, OPTION_TEXT, AT(emulation.qemu), "PROGRAM", "the emulator (default qemu-ARCHITECTURE)"},
    {"addresses", 0, OPTION_TEXT, AT(emulation.address_folder), "DIR", NULL},
    {"interrupt-period", 0, OPTION_NUMBER, AT(emulation.disturbances.interrupt_period), "N", NULL},
    {"overflow-period", 0, OPTION_NUMBER, AT(emulation.disturbances.overflow_period), "N", NULL},
    {"sync-period", 0, OPTION_NUMBER, AT(emulation.disturbances.sync_period), "BYTES", NULL},
    {0},
};

/* The plugin lies beside this program in a build folder, and among the libraries once installed. */
static char *find_plugin(struct error *error)
{
    static const char *const places[] = {PLUGIN_NAME, PLUGIN_INSTALLED_FOLDER "/" PLUGIN_NAME};
    AUTO_FREE char *folder = realpath("/proc/self/exe", NULL);
    if (folder)
        *strrchr(folder, '/') = 0;
    for (size_t i = 0; folder && i < COUNT_OF(places); i++) {
        char *path = path_join(folder, places[i]);
        if (path && access(path, R_OK) == 0)
            return path;
        free(path);
    }
    error_set(error, "cannot find the QEMU plugin, %s, in %s or in %s from there", PLUGIN_NAME,
              folder ? folder : "this program's folder", PLUGIN_INSTALLED_FOLDER);
    return NULL;
}

static bool emulate(const struct record_options *given, const struct record_request *request,
                    struct record_result *result, struct error *error)
{
    struct emulation_options emulation = given->emulation;
    AUTO_FREE char *plugin = find_plugin(error);
    emulation.plugin = plugin;
    return plugin && record_emulated(request, &emulation, result, error);
}

/* Why the trace cannot come from hardware. */
static const char *hardware_obstacle(void)
{
    bool has_unit = path_is_folder("/sys/bus/event_source/devices/intel_pt") ||
                    path_is_folder("/sys/bus/event_source/devices/cs_etm");
    return has_unit ? "this version does not record from trace hardware"
                    : "this machine has no trace hardware (no intel_pt or cs_etm PMU)";
}

static bool record(const struct record_options *given, const struct record_request *request,
                   struct record_result *result, struct error *error)
{
    if (!given->emulate && given->event)
        return FAIL(error, "cannot record %s: %s; add --emulate to run the program under QEMU", given->event,
                    hardware_obstacle());
    if (!given->emulate)
        tell_user("%s, so the program is emulated", hardware_obstacle());
    return emulate(given, request, result, error);
}

static void report(const struct record_options *given, const struct record_request *request,
                   const struct record_result *result)
{
    const char *warnings = (const char *)result->warnings.bytes;
    for (size_t at = 0; !result->warnings.failed && at < result->warnings.size;
         at += strlen(warnings + at) + 1)
        tell_user("%s", warnings + at);
    if (result->signal)
        tell_user("%s ended with signal %d (%s)", request->program[0], result->signal,
                  strsignal(result->signal));
    if (!given->quiet)
        tell_user("wrote %s: %s bytes, %s of %s instructions in %" PRIu64 " thread%s", request->output,
                  number_grouped(result->file_size).text, result->protocol,
                  number_grouped(result->instructions).text, result->threads,
                  result->threads == 1 ? "" : "s");
}

static int run(const struct invocation *call, struct error *error)
{
    const struct record_options *given = call->options;
    if (!call->operands.count)
        return FAIL_USAGE(error, "give the program to record");
    char recorder[64];
    snprintf(recorder, sizeof recorder, "unspool %s", unspool_version());
    const struct record_request request = {.program = call->operands.items,
                                           .event = given->event,
                                           .output = given->output ? given->output : "perf.data",
                                           .recorder = recorder,
                                           .command_line = call->operands.items};
    struct record_result result = {0};
    bool is_recorded = record(given, &request, &result, error);
    if (is_recorded)
        report(given, &request, &result);
    buffer_free(&result.warnings);
    return is_recorded ? result.status : STATUS_OWN_FAILURE;
}

const struct command record_command = {
    .name = "record",
    .operands = "[--] PROGRAM [ARGUMENT...]",
    .summary = "Run a program and write its trace to a perf.data",
    .details =
        "Without trace hardware, the program runs under QEMU, and time counts its instructions.\n"
        "The exit status is the program's, or 125 if recording failed. A file that is replaced is kept\n"
        "as FILE.old.\n\n"
        "  unspool record -- gzip -k notes.txt\n"
        "  unspool record --emulate -e cs_etm/retstack/u -- ./built-for-aarch64\n",
    .options = options,
    .options_size = sizeof(struct record_options),
    .runs_program = true,
    .run = run,
};
