/* lcov's tracefile, which genhtml and most coverage services read. */
#pragma once

#include "analysis/coverage.h"
#include "base/output_file.h"
#include "export/shortfall.h"

bool lcov_write(const struct coverage *coverage, struct shortfall shortfall, struct output_file *output,
                struct error *error);
