#include "emulate/call_timer.h"

/* Calls that never return, as those of coroutines may not, must not fill the memory. */
enum { MAX_OPEN_CALLS = 1 << 16 };

static void push(struct call_timer *timer, uint64_t return_address)
{
    if (timer->calls.count == MAX_OPEN_CALLS) {
        timer->calls.count /= 2;
        memcpy(timer->calls.items, timer->calls.items + timer->calls.count,
               timer->calls.count * sizeof *timer->calls.items);
    }
    (void)VEC_PUSH(&timer->calls, (struct open_call){.return_address = return_address});
}

static uint64_t pop_to(struct call_timer *timer, size_t depth, uint64_t time)
{
    uint64_t longest = 0;
    for (; timer->calls.count > depth; timer->calls.count--)
        longest = VEC_LAST(&timer->calls)->began ? time - VEC_LAST(&timer->calls)->began : longest;
    return longest;
}

void call_timer_enter_handler(struct call_timer *timer)
{
    push(timer, 0);
}

void call_timer_enter(struct call_timer *timer, uint64_t time)
{
    if (!timer->calls.count)
        push(timer, 0);
    /* A loop may lead back to the function's first instruction. */
    if (timer->calls.count && !VEC_LAST(&timer->calls)->began)
        VEC_LAST(&timer->calls)->began = time;
}

uint64_t call_timer_step(struct call_timer *timer, const struct encoder_step *step, uint64_t time)
{
    uint64_t end = step->at.address + step->insn.size;
    /* A call of the next instruction only reads its address. */
    if (insn_is(step->insn.kind, INSNS_NEAR_CALL) && step->next.address != end)
        push(timer, end);
    if (step->insn.kind != INSN_RETURN || !step->passed || !timer->calls.count)
        return 0;
    if (!VEC_LAST(&timer->calls)->return_address)
        return pop_to(timer, timer->calls.count - 1, time);
    for (size_t depth = timer->calls.count; depth--;)
        if (timer->calls.items[depth].return_address == step->next.address)
            return pop_to(timer, depth, time);
    return 0;
}

uint64_t call_timer_finish(struct call_timer *timer, uint64_t time)
{
    return pop_to(timer, 0, time);
}
