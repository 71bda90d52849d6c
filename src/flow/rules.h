/* How a protocol differs from the others, as far as the walker is concerned. */
#pragma once

#include "flow/steps.h"
#include "isa/isa.h"

enum return_rule {
    RETURNS_TRACED,     /* every return has its address in the trace */
    RETURNS_COMPRESSED, /* Intel: every near return pops, and a taken bit says that it went there */
    RETURNS_IMPLIED,    /* Arm: an indirect branch that is followed by no address pops */
};

enum { MAX_ADDRESS_FILTERS = 4 };

struct address_filter {
    uint64_t first, last;
    const char *file; /* the last part of its path, if the range is of offsets in a file */
    uint64_t stops;   /* tracing ends inside the range, not outside */
};

/* Compared with memcmp, so it has no padding. */
struct flow_rules {
    uint32_t block_enders; /* the kinds of instruction that the trace may say something about */
    uint32_t bit_takers;   /* those of them that take a bit even when unconditional, or INSNS_ALL */
    uint16_t returns;      /* an enum return_rule */
    /* A target belongs to the next indirect branch, however far ahead. Otherwise that branch took a bit, and
     * a target that no branch waits for just says where execution is. */
    uint8_t targets_lead;
    uint8_t packs_addresses; /* with step_pack_address */
    uint32_t filter_count;   /* tracing may stop, with no address, at a direct branch that these filter out */
    struct address_filter filters[MAX_ADDRESS_FILTERS];
};

/* The address that a step's stands for. */
static inline uint64_t rules_unpack_address(const struct flow_rules *rules, uint64_t address)
{
    return rules->packs_addresses ? step_unpack_address(address) : address;
}
