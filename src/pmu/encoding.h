/* Turns the name of a counting event into what the kernel and the hardware want. It takes
 *
 *     [CORE::]EVENT[:u][:k][:hv]     an Arm core's event, by name or as rCODE; or a generic one
 *     PMU/EVENT,TERM=VALUE/ukh       anything in sysfs, as perf spells it
 *
 * Where cores differ, one name becomes a part for each cluster that has the event. */
#pragma once

#include "pmu/catalog.h"

struct event_part {
    union event_attr attr;   /* only the type, the config and what is excluded */
    const struct core *core; /* or NULL, if it is the same on all */
    const char *name;        /* as the tables spell it, or NULL */
    cpu_list cpus;           /* the only ones to open it on; empty for any */
    bool is_core_event;      /* `attr.config` is the code of an event of `core` */
    bool is_uncore;          /* it counts for the whole machine, and cannot follow a program */
};

struct event_encoding {
    VEC(struct event_part) parts;
    bool has_modifiers;
};

/* Fills a zeroed encoding, which borrows from the catalog and must be freed even if this fails. */
bool event_encode(struct event_catalog *catalog, const char *text, struct event_encoding *encoding,
                  struct error *error);
void event_encoding_free(struct event_encoding *encoding);

/* Fails, with the reason, if it is for a core that the machine lacks. */
bool event_encoding_is_for_here(const struct event_encoding *encoding, struct error *error);

/* For a core's event: the register as libpfm4 gives it, and as the hardware wants it. They differ in bits 31
 * and 30, which are swapped, and in bit 27, which is inverted. */
uint32_t event_part_evtsel(const struct event_part *part);
uint32_t event_part_pmevtyper(const struct event_part *part);
