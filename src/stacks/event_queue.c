#include "stacks/event_queue.h"

#include "stacks/inlined_frames.h"

enum {
    VISITS_PER_SHOWN_FRAME = 32, /* what an observer's work on a frame counts as */
    KEPT_EVENT_ROOM = 1 << 16,
};

void events_add(struct thread_stack *thread, struct stack_event moment, struct stack_event event)
{
    event.time = moment.time;
    event.instructions = moment.instructions;
    thread->failed |= !VEC_PUSH(&thread->events, event);
}

void events_add_now(struct thread_stack *thread, enum stack_event_kind kind, uint32_t value)
{
    thread->failed |=
        !VEC_PUSH(&thread->events, (struct stack_event){0, thread->instructions, value, .kind = kind});
}

/* Where the trace does not tell which task of a function runs, the shared one stands for it. */
static uint32_t task_to_show(const struct thread_stack *thread, const struct decision *decision)
{
    struct stack_tasks *tasks = thread->pass->ruling.tasks;
    const struct stack_task *task = &tasks->all.items[decision->outcome.state.task];
    return decision->may_be_other_task && !task->is_of_thread ? tasks_shared(tasks, task->function)
                                                              : decision->outcome.state.task;
}

/* Whether a frame is a guess is told when it is entered. So where that changes, it is left and entered again.
 */
static uint32_t frames_to_keep(const struct thread_stack *thread, const struct decision *decision)
{
    struct frame_range before = thread->shown_guesses, after = decision->guessed;
    uint32_t kept = decision->outcome.kept;
    if (before.from == after.from && MIN(before.to, kept) == MIN(after.to, kept))
        return kept;
    return MIN(kept,
               MIN(before.to > before.from ? before.from : kept, after.to > after.from ? after.from : kept));
}

/* The last `count` events enter the top frames of a stack. After each of them, this adds an event that says
 * in which inlined calls that frame is waiting. The top frame gets none, because its next instruction will
 * tell. */
static void add_inline_positions(struct thread_stack *thread, uint32_t stack, size_t count)
{
    struct source_lines *source_lines = finder_of(thread)->source_lines;
    size_t first = thread->events.count - count;
    if (count < 2 || !source_lines || !(source_lines->inlines.wanted.is_on || source_lines->place_size) ||
        (thread->failed |= !VEC_EXTEND_TO(&thread->events, first + 2 * count - 1)))
        return;
    struct stack_event *events = thread->events.items + first;
    for (size_t i = count - 1; i; i--) {
        const struct pooled_frame *callee = frame_pool_top(pool_of(thread), stack);
        uint32_t position =
            inlined_position_beneath(source_lines, thread->space, &callee->frame, events[i - 1].value);
        events[2 * i] = events[i];
        events[2 * i - 1] =
            (struct stack_event){events->time, events->instructions, position, .kind = STACK_LINE};
        stack = callee->below;
    }
    thread->events.count = first;
    for (size_t i = 0; i < 2 * count - 1; i++)
        if (events[i].kind != STACK_LINE || events[i].value)
            thread->events.items[thread->events.count++] = events[i];
}

static void enter_frames(struct thread_stack *thread, struct stack_event moment,
                         const struct decision *decision, uint32_t kept)
{
    const struct pooled_frame *top = frame_pool_top(pool_of(thread), decision->outcome.state.stack);
    size_t first = thread->events.count;
    thread->shown_depth = top->depth;
    thread->shown_guesses = decision->guessed;
    pool_of(thread)->visits += VISITS_PER_SHOWN_FRAME * deep_part(top->depth - kept);
    thread->failed |= !VEC_EXTEND_TO(&thread->events, first + top->depth - kept);
    for (; !thread->failed && top->depth > kept; top = frame_pool_top(pool_of(thread), top->below))
        thread->events.items[first + top->depth - kept - 1] = (struct stack_event){
            moment.time,
            moment.instructions,
            top->frame.function,
            STACK_ENTER,
            .is_whole = top->depth == thread->shown_depth && decision->outcome.begins_call,
            .is_local = top->frame.flags & FRAME_IS_LOCAL,
            .is_guess = top->depth > decision->guessed.from && top->depth <= decision->guessed.to};
    add_inline_positions(thread, decision->outcome.state.stack, thread->events.count - first);
}

void events_add_decided(struct thread_stack *thread, struct stack_event moment,
                        const struct decision *decision)
{
    const struct outcome *outcome = &decision->outcome;
    uint32_t task = task_to_show(thread, decision);
    bool switches = outcome->is_switch || task != thread->shown_task;
    uint32_t kept = switches ? 0 : frames_to_keep(thread, decision);
    if (thread->pass->journal)
        journal_add_decision(thread->pass->journal, thread, moment.instructions, decision);
    if (outcome->is_switch)
        events_add(thread, moment, (struct stack_event){.kind = STACK_SUSPEND});
    for (uint32_t depth = thread->shown_depth + moment.value; depth > kept; depth--)
        events_add(thread, moment,
                   (struct stack_event){.kind = STACK_LEAVE,
                                        .is_whole = outcome->ends_calls && depth > outcome->kept,
                                        .goes_on = outcome->is_tail && depth == kept + 1 &&
                                                   kept == outcome->kept && !switches});
    if (switches)
        events_add(
            thread, moment,
            (struct stack_event){.value = thread->shown_task = task,
                                 .kind = STACK_TASK,
                                 .goes_on = decision->resumes_own_task && !decision->may_be_other_task});
    if (decision->is_ambiguous != thread->is_ambiguous) {
        thread->is_ambiguous = decision->is_ambiguous;
        thread->pass->guesses += decision->is_ambiguous;
        pool_of(thread)->visits += VISITS_PER_SHOWN_FRAME * deep_part(kept);
        events_add(thread, moment,
                   (struct stack_event){.value = decision->is_ambiguous, .kind = STACK_AMBIGUITY});
    }
    enter_frames(thread, moment, decision, kept);
}

void events_settle(struct thread_stack *thread)
{
    size_t first = thread->first_undecided, timed_count = thread->timed_count;
    __typeof__(thread->pass->scratch) *waiting = &thread->pass->scratch;
    waiting->count = 0;
    if (first == SIZE_MAX || pool_of(thread)->failed ||
        (thread->failed |= !VEC_RESERVE(waiting, thread->events.count - first)))
        return;
    waiting->count = thread->events.count - first;
    memcpy(waiting->items, thread->events.items + first, waiting->count * sizeof *waiting->items);
    thread->events.count = first;
    uint32_t index = candidates_settle(&thread->beneath, pool_of(thread));
    for (size_t i = 0; i < waiting->count; i++) {
        if (waiting->items[i].kind == STACK_UNDECIDED) {
            const struct decision *decision = &thread->beneath.decisions.items[index - 1];
            events_add_decided(thread, waiting->items[i], decision);
            index = decision->link;
        } else {
            thread->failed |= !VEC_PUSH(&thread->events, waiting->items[i]);
        }
        if (first + i < timed_count)
            thread->timed_count = thread->events.count;
    }
    thread->first_undecided = SIZE_MAX;
    thread->beneath.decisions.count = 0;
}

void events_take_interval(struct thread_stack *thread, const struct time_interval *interval)
{
    const struct time_interval own = *interval; /* a copy, which the stores below cannot change */
    uint64_t first = thread->timed_instructions, ran = thread->instructions - first;
    /* What happens while a thread does not run gets the time at which it last did. */
    uint64_t least = thread->time ? thread->time : own.start;
    bool is_unit_pace = own.busy == ran && !own.waited && own.start >= least;
    for (size_t i = thread->timed_count; i < thread->events.count; i++) {
        struct stack_event *event = &thread->events.items[i];
        event->time = !ran           ? least
                      : is_unit_pace ? own.start + (event->instructions - first)
                                     : MAX(least, interval_time_after(&own, event->instructions - first));
    }
    thread->time = ran ? MAX(least, interval_time_after(&own, ran)) : least;
    thread->timed_instructions = thread->instructions;
    thread->timed_count = thread->events.count;
}

void events_time_by_instructions(struct thread_stack *thread)
{
    uint64_t ran = thread->instructions - thread->timed_instructions;
    events_take_interval(
        thread, &(struct time_interval){.count = ran, .start = thread->time, .busy = ran, .pace = 1});
}

static void drop_first(void *items, size_t *count, size_t dropped, size_t item_size)
{
    *count -= dropped;
    if (*count)
        memmove(items, (char *)items + dropped * item_size, *count * item_size);
}

/* Observers look ahead from a switch of tasks to the frames that it enters, so a batch must not part them.
 * Returns `end`, or the switch just before it if that is after `start`. */
static size_t end_of_portion(const struct stack_event *events, size_t start, size_t end)
{
    for (size_t i = end; --i > start && events[i].instructions == events[end].instructions;)
        if (events[i].kind == STACK_TASK)
            return i;
    return end;
}

bool events_deliver(struct thread_stack *thread, size_t portion)
{
    const struct stack_observer *observer = thread->pass->observer;
    if (thread->failed || pool_of(thread)->failed || thread->pass->ruling.first_pass->failed)
        return FAIL_MEMORY(thread->pass->error);
    size_t ready = MIN(thread->timed_count, thread->first_undecided);
    size_t count = portion == 1 ? ready : 0;
    while (count + portion < ready)
        count = end_of_portion(thread->events.items, count, count + portion);
    if (!count)
        return true;
    const struct stack_batch batch = {&thread->identity, thread->events.items, count, thread->marks.items};
    if (observer && !observer->take(observer->state, &batch, thread->pass->error))
        return false;
    size_t mark_count = 0;
    for (size_t i = 0; mark_count < thread->marks.count && i < batch.count; i++)
        mark_count += batch.events[i].kind == STACK_MARK;
    drop_first(thread->marks.items, &thread->marks.count, mark_count, sizeof *thread->marks.items);
    drop_first(thread->events.items, &thread->events.count, batch.count, sizeof *thread->events.items);
    if (!thread->events.count && thread->events.room > KEPT_EVENT_ROOM)
        VEC_FREE(&thread->events);
    thread->timed_count -= batch.count;
    thread->first_undecided -= thread->first_undecided == SIZE_MAX ? 0 : batch.count;
    return true;
}
