/* Turns a perf.data's records about threads and mappings into sideband events. */
#pragma once

#include "capture/perf_file.h"

/* Takes what concerns it from any record. */
bool perf_sideband_add(struct capture *capture, struct perf_record *record, struct error *error);

/* Gives the mappings' images the build ids that the file lists, which in pipe format come last. */
void perf_sideband_apply_build_ids(const struct perf_file *perf);
