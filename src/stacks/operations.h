/* What a trace does to a call stack, as a list of operations: calls, returns, and jumps to other functions. A
 * branch that stays inside its function leaves no operation.
 *
 * The workers make these lists (stacks/run_reader.h), and one thread at a time, the follower, applies them.
 * An operation is known to both by a number, which stands for its kind and its code keys, and so is the same
 * in every process. Only the follower gives numbers to functions and sites, when it first meets an operation.
 * So those numbers do not depend on which worker was first. */
#pragma once

#include "counts/source_lines.h"
#include "image/space.h"
#include "stacks/events.h"

#include <pthread.h>

enum stack_op_kind {
    OP_UNKNOWN, /* its number has not been looked up yet */
    OP_CALL,
    OP_RETURN,
    OP_JUMP,          /* to another function */
    OP_INDIRECT_JUMP, /* likewise */
    OP_SETJMP_CALL,   /* the call that follows can return twice, as setjmp does */
    OP_SYSTEM_CALL,   /* into traced code */
    OP_SYSTEM_RETURN,
    OP_OFF,    /* tracing stops, and `address` is where it should go on */
    OP_LINE,   /* the next instruction is on another source line, whose number is in `function` */
    OP_EXPECT, /* `address` is where the last instruction leads */

    /* These stand before a run that does not begin where the last one ended. */
    OP_ARRIVAL,
    OP_EXCEPTION,
    OP_M_PROFILE_EXCEPTION,
    OP_ARRIVAL_FROM_MISSING_CODE,
};

enum {
    TARGET_IS_ENTRY = 1,
    TARGET_FOLLOWS_CALL = 2, /* this is worked out only for indirect jumps */
    TARGET_IS_LOCAL = 4,     /* a call into the middle of the calling function, as in a retpoline */
    SITE_LOADS_STACK = 8,    /* its function loads the stack pointer; only for jumps with no other flag */
};

struct stack_op {
    uint64_t address; /* where it goes, or 0 if that is unknown; for a call, where it will come back to */
    uint64_t key;     /* the code key of where it goes */
    uint32_t function;
    uint32_t site; /* the number of a return or indirect jump; for OP_SETJMP_CALL, the landing's bit */
    uint8_t kind, flags, isa;
};

static inline bool op_has_site(const struct stack_op *op)
{
    return op->kind == OP_RETURN || op->kind == OP_INDIRECT_JUMP;
}

/* An address at which no code lies, so whatever run follows it is an arrival. */
#define NOWHERE (UINT64_C(1) << 63)

/* An operation in a list. */
struct listed_op {
    uint64_t address;
    uint32_t number;
    uint32_t instructions; /* since the list began, up to and including this one */
};

/* What the fast path needs of an operation, ready to be copied. */
struct op_effect {
    struct event_body event; /* that it causes; for a jump, the second of two. Its value is the function */
    uint32_t site;           /* or 0, which counts as an ordinary site */

    uint8_t kind;
};

/* These operations have no code key, and fixed numbers. An arrival's has its instruction set added. */
enum { OFF_NUMBER, EXPECT_NUMBER, ARRIVAL_NUMBER, FIRST_FREE_NUMBER = ARRIVAL_NUMBER + ISA_COUNT };

/* What a return or an indirect jump, which are the sites, has been seen to do. Adding the bit of an ordinary
 * site leaves a non-local one as it is. */
enum site_class { SITE_NEW = 0, SITE_IS_ORDINARY = 1, SITE_IS_NONLOCAL = 3 };

/* Zero it, and set `functions`. */
struct op_finder {
    /* These belong to the follower. */
    struct functions *functions;
    struct source_lines *source_lines; /* NULL unless source lines are followed */
    VEC(uint8_t) site_classes;
    struct map sites;              /* their numbers, from 1, by code key */
    VEC(struct stack_op) known;    /* by number; they have no addresses, and a return has no target at all */
    VEC(struct op_effect) effects; /* likewise */

    /* A bit for each code key to which something like longjmp goes. It changes only between passes. */
    struct map landings;

    /* The workers share these. */
    pthread_mutex_t lock;         /* for the next two */
    VEC(struct stack_op) defined; /* from FIRST_FREE_NUMBER; each has its site's code key for an address */
    struct map numbers;
    struct functions workers_functions;
    struct source_lines workers_lines; /* tells them where `source_lines` changes */
};

/* These two return false if memory ran out. */
bool op_finder_begin_pass(struct op_finder *finder);

/* Fills in `known` and `effects` for a number. */
bool op_finder_look_up(struct op_finder *finder, uint32_t number);

/* An operation's number, or 0 if memory ran out. It depends on the site's code key, if there is a site, and
 * on all of the operation but its address and function. Any worker may call this. */
uint32_t op_finder_number(struct op_finder *finder, struct stack_op op, uint64_t site_key);

/* An operation that goes to an address. `mapping` holds that, or is NULL. */
struct stack_op stack_op_to(struct functions *functions, const struct mapping *mapping, uint64_t address,
                            enum isa isa);

void op_finder_free(struct op_finder *finder);
