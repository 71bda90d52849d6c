/* What flows, counts and decoders share: their options, and the public forms of blocks and gaps. */
#pragma once

#include "analysis/counts.h"
#include "api/capture.h"
#include "decode/gap_log.h"
#include "decode/options.h"

enum { API_KEPT_GAPS = 1 << 16 };

/* The options point into the rest, so it must not move. */
struct decode_request {
    struct decode_options options;
    uint32_t flags;
    const char *stream;
    uint64_t pid, tid;
};

bool api_take_decode_options(struct decode_request *request, const struct unspool_capture *capture,
                             const struct unspool_decode_options *given, struct unspool_error *error);

uint8_t api_instruction(enum insn_kind kind);
struct unspool_block api_block(const struct block_count *block);
bool api_give_gap(const struct unspool_capture *capture, const struct gap *gap, struct unspool_gap *theirs,
                  size_t size);
