/* Some binaries have no build id: Go's by default, and those of many firmware toolchains. A fingerprint of
 * their content then tells whether a file is the one that was recorded or counted. Stripping a file does not
 * make it another. */
#pragma once

#include "image/binary.h"

struct fingerprint {
    uint64_t code;      /* of all sections of code; 0 for no fingerprint */
    uint64_t functions; /* of their names and addresses; 0 if the file lists none */
};

/* The form that counts files hold, which covers only .text. It is 0 for a binary that has a build id. */
uint64_t binary_fingerprint(const struct binary *binary);

/* The form that captures hold. The same code may have been built from other functions, so it has those too.
 */
struct fingerprint fingerprint_of(const struct binary *binary);

static inline bool fingerprints_agree(struct fingerprint a, struct fingerprint b)
{
    return a.code == b.code && (a.functions == b.functions || !a.functions || !b.functions);
}
