/* What this machine, and this user on it, can record. */
#pragma once

#include "base/buffer.h"

/* Adds a report of "topic: answer" lines. Returns whether a program can be traced on hardware. */
bool readiness_report(const char *root, struct buffer *out);
