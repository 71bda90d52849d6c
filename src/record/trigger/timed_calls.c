#include "record/trigger/timed_calls.h"

#include "base/sort.h"

/* The numbers of the registers are those of the kernel's asm/perf_regs.h. A sample has them in that order. */
#if defined(__x86_64__) || defined(__i386__)
enum { STACK_REGISTER = 7, LINK_REGISTER = STACK_REGISTER, RETURN_IS_ON_STACK = true };
#elif defined(__arm__)
enum { STACK_REGISTER = 13, LINK_REGISTER = 14, RETURN_IS_ON_STACK = false };
#else
enum { STACK_REGISTER = 31, LINK_REGISTER = 30, RETURN_IS_ON_STACK = false };
#endif

enum { MOST_REMEMBERED_CALLS = 1 << 20, THUMB_BIT = 1 };

void timed_calls_configure(struct perf_event_attr *attr)
{
    attr->sample_type |=
        PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | (RETURN_IS_ON_STACK ? PERF_SAMPLE_STACK_USER : 0);
    attr->sample_regs_user = BIT(STACK_REGISTER) | BIT(LINK_REGISTER);
    attr->sample_stack_user = RETURN_IS_ON_STACK ? sizeof(uint64_t) : 0;
}

void timed_calls_add_sample(struct timed_calls *calls, struct cursor in, bool is_entry)
{
    struct call_sample sample = {.is_entry = is_entry};
    cursor_u64(&in); /* the event's id */
    uint64_t address = cursor_u64(&in);
    sample.pid = (int32_t)cursor_u32(&in);
    sample.tid = (int32_t)cursor_u32(&in);
    sample.time = cursor_u64(&in);
    cursor_u64(&in); /* the CPU */
    size_t word_size = cursor_u64(&in) == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8;
    uint64_t first = cursor_u64(&in), second = cursor_u64(&in), link;
    if (RETURN_IS_ON_STACK) {
        sample.stack = first + (is_entry ? word_size : 0);
        link = cursor_number(&in, word_size); /* `second` was the size of the stack's copy */
    } else {
        sample.stack = STACK_REGISTER < LINK_REGISTER ? first : second;
        link = (STACK_REGISTER < LINK_REGISTER ? second : first) & ~(uint64_t)THUMB_BIT;
    }
    sample.return_address = is_entry ? link : address;
    if (!in.overrun && sample.return_address)
        calls->failed |= !VEC_PUSH(&calls->samples, sample);
}

/* A thread may move between CPUs within a call, so the samples are put in order first. */
uint64_t timed_calls_count_slow(struct timed_calls *calls, uint64_t threshold)
{
    uint64_t count = 0;
    if (calls->start_times.count > MOST_REMEMBERED_CALLS)
        timed_calls_forget(calls);
    VEC_SORT(&calls->samples, by_two_leading_keys);
    VEC_EACH (sample, &calls->samples) {
        uint64_t *start = map_at_key(
            &calls->start_times, KEY_OF(NULL, (uint64_t)sample->tid, sample->stack, sample->return_address));
        calls->failed |= !start;
        if (!start)
            break;
        count += !sample->is_entry && *start && sample->time > *start + threshold;
        *start = sample->is_entry ? sample->time : 0;
    }
    return count;
}

void timed_calls_forget(struct timed_calls *calls)
{
    map_free(&calls->start_times);
}

void timed_calls_free(struct timed_calls *calls)
{
    timed_calls_forget(calls);
    VEC_FREE(&calls->samples);
}
