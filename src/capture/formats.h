/* The readers of each format. Each fills a capture that holds only what the options gave. */
#pragma once

#include "capture/capture.h"

/* `kcore_folder` is where `perf record --kcore` left its copies, or NULL. */
bool perf_load(struct capture *capture, const struct file *file, const char *kcore_folder,
               const struct capture_options *options, struct error *error);
bool snapshot_load(struct capture *capture, const char *ini_path, struct error *error);
bool raw_load(struct capture *capture, const struct file *file, const struct capture_options *options,
              struct error *error);

/* What the options say of the CPU and of address filters goes over what the capture does. */
bool apply_pt_options(struct capture *capture, const struct capture_options *options,
                      struct pt_config *config, struct error *error);
