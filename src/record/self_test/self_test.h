/* `record --self-test` finds out whether recording and decoding are right on this machine. It traces a known
 * program (known_program.h) with several sets of options, and compares each decode with what must have run.
 * The report is plain text for a bug report, and the program and the captures stay in a folder. */
#pragma once

#include "record/recording.h"

struct self_test {
    const char *folder;
    const char *recorder; /* as in record_options */
    bool is_emulated;
    /* Records `options->command` to its end. */
    bool (*record)(const void *context, const struct record_options *options, struct record_result *result,
                   struct error *error);
    const void *context;

    struct buffer report;
    bool has_passed;
};

/* Fails only if the test cannot be made. The caller frees the report. */
bool self_test_run(struct self_test *test, struct error *error);
