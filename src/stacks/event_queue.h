/* A thread's events, from when they happen until an observer gets them.
 *
 * An event waits for two things. It gets its time when the next timestamp ends the interval in which it
 * happened. And an operation that the rules must decide leaves only a placeholder, which is replaced with the
 * frames that were left and entered once it is known which candidate to believe.
 *
 * If memory runs out, these functions set the thread's `failed`. */
#pragma once

#include "stacks/thread_stack.h"

static inline struct frame_pool *pool_of(const struct thread_stack *thread)
{
    return thread->pass->ruling.pool;
}

static inline struct op_finder *finder_of(const struct thread_stack *thread)
{
    return &thread->pass->ruling.first_pass->finder;
}

/* Adds an event at the same moment as another. */
void events_add(struct thread_stack *thread, struct stack_event moment, struct stack_event event);

void events_add_now(struct thread_stack *thread, enum stack_event_kind kind, uint32_t value);

/* `moment` is the placeholder, whose value is the number of frames that were in the array. */
void events_add_decided(struct thread_stack *thread, struct stack_event moment,
                        const struct decision *decision);

/* Believes the likeliest candidate's decisions so far. */
void events_settle(struct thread_stack *thread);

/* Gives times to the waiting events. Only this thread ran in the interval. */
void events_take_interval(struct thread_stack *thread, const struct time_interval *interval);

/* Where no time is wanted, or the thread has ended, an instruction takes a nanosecond. */
void events_time_by_instructions(struct thread_stack *thread);

/* Hands the observer the events that are ready, in whole portions of about so many, or all of them if that is
 * 1. What a thread holds back when another has its turn then does not depend on where its batches ended. It
 * also reports any failure so far. */
bool events_deliver(struct thread_stack *thread, size_t portion);
