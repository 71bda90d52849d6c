/* The CoreSight front ends. Their configuration is a `struct etm_config`. */
#pragma once

#include "coresight/config.h"
#include "flow/frontend.h"

extern const struct frontend etm3_frontend; /* PTM too */
extern const struct frontend etm4_frontend; /* ETE too */
