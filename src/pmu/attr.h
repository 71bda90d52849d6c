/* What perf_event_open is asked for. The kernel may be newer than the headers that we are built with, so the
 * attr has room for the fields that those may lack. */
#pragma once

#include "base/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

enum attr_word { ATTR_CONFIG, ATTR_CONFIG1, ATTR_CONFIG2, ATTR_CONFIG3, ATTR_WORDS };

/* perf refuses a file whose attrs are larger than its own, so the larger size is used only when needed. */
enum { ATTR_SIZE = 128, ATTR_SIZE_WITH_CONFIG3 = 136 };

union event_attr {
    struct perf_event_attr fields;
    uint64_t words[ATTR_SIZE_WITH_CONFIG3 / 8];
};

/* A zeroed attr with that type and config. */
union event_attr event_attr_of(uint32_t type, uint64_t config);

uint64_t event_attr_word(const union event_attr *attr, enum attr_word word);
void event_attr_set_word(union event_attr *attr, enum attr_word word, uint64_t value);

/* A descriptor that closes on exec, or -1 with errno set. `group` is a descriptor or -1. */
int event_open(const union event_attr *attr, pid_t pid, int cpu, int group);

/* Puts the cause of an errno of event_open, and what would fix it, into `error`. */
void event_explain_refusal(const char *root, const union event_attr *attr, pid_t pid, int failure,
                           struct error *error);

/* kernel.perf_event_paranoid. */
int event_paranoia(const char *root);
