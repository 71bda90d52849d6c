/* Times one thread's calls of the function in a trigger with a threshold, while they are recorded. It keeps
 * the return address of each call that is open. A call that longjmp or an exception leaves ends when a
 * function outside it returns. */
#pragma once

#include "base/vec.h"
#include "flow/encoder.h"

struct open_call {
    uint64_t return_address; /* 0 if it is not known */
    uint64_t began;          /* when the function was entered in this call, or 0 if it was not */
};

/* A zeroed timer has no open calls. */
struct call_timer {
    VEC(struct open_call) calls;
};

/* A signal handler begins. It is a call of its own, and no part of the one that it interrupts. */
void call_timer_enter_handler(struct call_timer *timer);

/* The function begins, by a call or by a tail call. */
void call_timer_enter(struct call_timer *timer, uint64_t time);

/* Follows an instruction. Returns the duration of the longest of the function's calls that it ends, or 0. */
uint64_t call_timer_step(struct call_timer *timer, const struct encoder_step *step, uint64_t time);

/* The same, for the end of the thread. */
uint64_t call_timer_finish(struct call_timer *timer, uint64_t time);
