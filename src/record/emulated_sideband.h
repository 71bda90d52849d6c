/* Writes what the plugin says of code and names as the records that a kernel would have written. */
#pragma once

#include "base/map.h"
#include "capture/perf_writer.h"
#include "record/plugin/channel.h"

struct emulated_sideband {
    struct perf_writer *writer;
    char *capture_path;    /* absolute */
    struct map listed_ids; /* the files whose build ids are in the feature */
};

/* `message->data` ends with a NUL, unless it is code. */
void emulated_sideband_add(struct emulated_sideband *sideband, struct perf_origin origin,
                           enum message_kind kind, const struct code_message *message);

void emulated_sideband_free(struct emulated_sideband *sideband);
