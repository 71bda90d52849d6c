#pragma once
#include "cli/command.h"
struct input_options {
    const char *path;
};
static const struct option_spec input_option_specs[] = {{0}};
