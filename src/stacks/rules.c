#include "stacks/rules.h"

/* The candidate to which the rules are being applied. */
struct subject {
    struct ruling *ruling;
    struct stack_state state;
    uint32_t origin;
    bool is_nonlocal; /* the branch is known to jump between frames or tasks */
    size_t found;     /* outcomes so far, whether or not they were good enough */
};

static struct pooled_frame top_of(const struct subject *subject, uint32_t stack)
{
    const struct pooled_frame *top = frame_pool_top(subject->ruling->pool, stack);
    subject->ruling->pool->visits += top->depth > SHALLOW_DEPTH;
    return *top;
}

static const struct function *function_of(const struct ruling *ruling, uint32_t number)
{
    return functions_get(ruling->first_pass->finder.functions, number);
}

static bool has_role(const struct ruling *ruling, uint32_t function, unsigned role)
{
    return map_get(&ruling->first_pass->function_roles, function) & role;
}

static bool goes_to_entry(const struct subject *subject)
{
    return subject->ruling->op->flags & TARGET_IS_ENTRY;
}

/* Outcomes. */

/* Whether an outcome of that fit is as good as the best so far. A better one drops those. */
static bool is_good_enough(struct subject *subject, enum fit fit)
{
    struct ruling *ruling = subject->ruling;
    subject->found++;
    if (fit > ruling->fit) {
        bool was_nonlocal = ruling->was_nonlocal;
        ruling_begin(ruling);
        ruling->fit = fit;
        ruling->was_nonlocal = was_nonlocal;
    }
    return fit == ruling->fit;
}

static void offer(struct subject *subject, enum fit fit, struct outcome outcome)
{
    struct ruling *ruling = subject->ruling;
    outcome.origin = subject->origin;
    if (!is_good_enough(subject, fit))
        return;
    if (ruling->outcomes.count == MAX_OUTCOMES)
        ruling->unsure_depth = MIN(ruling->unsure_depth, outcome.kept);
    else
        ruling->pool->failed |= !VEC_PUSH(&ruling->outcomes, outcome);
}

static void pop_to(struct subject *subject, enum fit fit, uint32_t stack)
{
    offer(subject, fit,
          (struct outcome){
              {stack, subject->state.task}, .kept = top_of(subject, stack).depth, .ends_calls = true});
}

static struct outcome pushed_on(const struct subject *subject, uint32_t stack, struct frame frame)
{
    return (struct outcome){{frame_pool_push(subject->ruling->pool, stack, frame), subject->state.task},
                            .kept = top_of(subject, stack).depth,
                            .ends_calls = goes_to_entry(subject) || (frame.flags & FRAME_HAS_RETURNED),
                            .begins_call = goes_to_entry(subject)};
}

/* The outcome in which the function at the target takes the place of a stack's top frame. */
static struct outcome with_top_replaced(const struct subject *subject, uint32_t stack, uint32_t more_flags)
{
    struct pooled_frame top = top_of(subject, stack);
    return pushed_on(subject, top.below,
                     (struct frame){top.frame.returns_to, subject->ruling->op->function, top.frame.function,
                                    0, (top.frame.flags & ~FRAME_IS_LOCAL) | more_flags});
}

static void replace_top(struct subject *subject, enum fit fit, uint32_t stack, uint32_t more_flags)
{
    struct outcome outcome = with_top_replaced(subject, stack, more_flags);
    outcome.is_tail = !more_flags;
    offer(subject, fit, outcome);
}

/* Changes what is known of the top frame, which stays. */
static void mark_top(struct subject *subject, uint32_t armed, uint32_t flags)
{
    struct pooled_frame top = top_of(subject, subject->state.stack);
    top.frame.armed |= armed;
    top.frame.flags |= flags;
    pop_to(subject, FIT_EXACT, frame_pool_push(subject->ruling->pool, top.below, top.frame));
}

static void enter_handler(struct subject *subject, uint32_t interrupted, uint64_t resumes_at, uint32_t flags)
{
    struct ruling *ruling = subject->ruling;
    flags |= FRAME_IS_HANDLER | (ruling->op->kind == OP_M_PROFILE_EXCEPTION ? FRAME_ENDS_BY_RETURN : 0);
    uint32_t function = functions_entered_at(ruling->first_pass->finder.functions, ruling->op->key);
    struct outcome outcome =
        pushed_on(subject, interrupted, (struct frame){resumes_at, function, .flags = flags});
    outcome.begins_call = outcome.ends_calls = true;
    offer(subject, FIT_POSSIBLE, outcome);
}

/* The stack at the operation's target, if the trace has not shown how execution came there. */
static uint32_t found_stack(const struct subject *subject)
{
    struct ruling *ruling = subject->ruling;
    ruling->finds_stack = true;
    return first_pass_recall_stack(ruling->first_pass, ruling->pool, ruling->stack_name,
                                   ruling->op->function);
}

static void start_over(struct subject *subject)
{
    offer(
        subject, FIT_NONE,
        (struct outcome){{found_stack(subject), subject->state.task}, .begins_call = goes_to_entry(subject)});
}

/* Switching tasks. `left` is the stack that is suspended if the switch is what happened. */

static void depart(struct subject *subject, enum fit fit, uint32_t left)
{
    uint32_t bottom = left;
    while (top_of(subject, bottom).below)
        bottom = top_of(subject, bottom).below;
    bool has_ended = top_of(subject, bottom).frame.flags & FRAME_HAS_RETURNED;
    if (is_good_enough(subject, fit))
        subject->ruling->pool->failed |= !VEC_PUSH(&subject->ruling->departures,
                                                   (struct departure){subject->origin, has_ended ? 0 : left});
}

/* Starts a task at the target. If a handler starts it, `interrupted_at` is where that would have returned. */
static void start_task(struct subject *subject, enum fit fit, uint32_t left, uint64_t interrupted_at)
{
    struct ruling *ruling = subject->ruling;
    const struct frame first = {interrupted_at, ruling->op->function, .flags = FRAME_IS_FIRST};
    uint32_t stack = goes_to_entry(subject) ? frame_pool_push(ruling->pool, 0, first) : found_stack(subject);
    depart(subject, fit, left);
    offer(subject, fit,
          (struct outcome){{stack, NEW_TASK}, .is_switch = true, .begins_call = goes_to_entry(subject)});
}

/* Finding the frame that waits at the target. */

static bool waits_at(const struct frame *frame, uint64_t address)
{
    return frame->returns_to - address <= (frame->flags & FRAME_IS_HANDLER ? RESTART_DISTANCE : 0);
}

/* `calls_from` is the address to which the frame's own pending call will return, or 0. */
static bool fits_clue(struct ruling *ruling, enum clue clue, const struct frame *frame, uint64_t calls_from)
{
    const struct stack_op *op = ruling->op;
    if (clue == CLUE_WAITS_THERE)
        return waits_at(frame, op->address) && !(frame->flags & FRAME_IS_FIRST);
    if (frame->function != op->function || clue == CLUE_IS_SAME_FUNCTION)
        return frame->function == op->function;
    if (!(frame->armed & map_get(&ruling->first_pass->finder.landings, op->key)))
        return false;
    ruling->pool->failed |=
        !landing_region_map(&ruling->region, ruling->first_pass->finder.functions, op->key, op->isa);
    return landing_region_is_past(&ruling->region, op->key + (calls_from - op->address)) ==
           (clue == CLUE_WAS_ARMED);
}

/* A function that switches stacks may end in a tail call, and still be the one in which its task goes on. It
 * then has no frame of its own. glibc's swapcontext is like that on AArch64. */
static void search_tail_caller(struct subject *subject, enum fit fit, struct stack_state searched,
                               bool is_suspended)
{
    if (top_of(subject, searched.stack).frame.former != subject->ruling->op->function)
        return;
    if (!is_suspended) {
        replace_top(subject, fit, searched.stack, 0);
        return;
    }
    uint32_t landed = with_top_replaced(subject, searched.stack, 0).state.stack;
    offer(subject, fit,
          (struct outcome){{landed, searched.task}, .resumed = searched.stack, .is_switch = true});
}

/* Offers each frame of a stack in which the transfer may land. */
static void search_stack(struct subject *subject, enum fit fit, enum clue clue, struct stack_state searched,
                         bool is_suspended)
{
    uint64_t calls_from = 0;
    if (clue == CLUE_IS_SAME_FUNCTION && (subject->ruling->op->flags & SITE_LOADS_STACK))
        search_tail_caller(subject, fit, searched, is_suspended);
    for (uint32_t stack = searched.stack; stack;) {
        struct pooled_frame top = top_of(subject, stack);
        bool fits = fits_clue(subject->ruling, clue, &top.frame, calls_from);
        uint32_t landed = clue == CLUE_WAITS_THERE ? top.below : stack;
        if (fits && is_suspended)
            offer(subject, fit,
                  (struct outcome){{landed, searched.task}, .resumed = searched.stack, .is_switch = true});
        else if (fits)
            pop_to(subject, fit, landed);
        subject->ruling->pool->visits += is_suspended;
        calls_from = top.frame.returns_to;
        stack = top.below;
    }
}

/* The threads of a pool all wait for their fibres in the same way, and each goes back to its own stack. */
static bool is_like_own_stack(const struct ruling *ruling, struct stack_state other)
{
    if (other.task == ruling->own_task || !ruling->tasks->all.items[other.task].is_of_thread)
        return false;
    const struct pooled_frame *theirs = frame_pool_top(ruling->pool, other.stack);
    ruling->pool->visits += ruling->process->suspended.count / 8;
    VEC_EACH (own, &ruling->process->suspended) {
        const struct pooled_frame *ours = frame_pool_top(ruling->pool, own->state.stack);
        if (own->state.task == ruling->own_task && ours->shape == theirs->shape &&
            ours->frame.returns_to == theirs->frame.returns_to)
            return true;
    }
    return false;
}

/* Offers to resume each suspended stack that fits. Those are the same for every candidate, so they are
 * searched once. */
static bool resume(struct subject *subject, enum fit fit, enum clue clue, uint32_t left)
{
    struct ruling *ruling = subject->ruling;
    size_t found = subject->found;
    if (ruling->suspended_stacks[clue] == NOT_SEARCHED || fit != ruling->fit) {
        VEC_EACH (suspended, &ruling->process->suspended)
            if (!is_like_own_stack(ruling, suspended->state))
                search_stack(subject, fit, clue, suspended->state, true);
        for (size_t i = 0; clue == CLUE_WAITS_THERE && i < ruling->running_elsewhere.count; i++)
            search_stack(subject, fit, clue, ruling->running_elsewhere.items[i], true);
        if (fit == ruling->fit)
            ruling->suspended_stacks[clue] = subject->found > found ? ARE_OFFERED : NONE_FITS;
    }
    bool fits =
        subject->found > found || (fit == ruling->fit && ruling->suspended_stacks[clue] == ARE_OFFERED);
    if (fits)
        depart(subject, fit, left);
    return fits;
}

static bool is_guarded(const struct ruling *ruling, const struct frame *frame)
{
    uint64_t address = frame->returns_to - !(frame->flags & FRAME_IS_HANDLER);
    VEC_EACH (range, &ruling->guarded)
        if (address >= range->start && address < range->end)
            return true;
    return false;
}

/* A C++ or Rust exception stops at the innermost frame whose call has this landing pad. */
static void land_on_pad(struct subject *subject, enum fit fit)
{
    for (uint32_t stack = subject->state.stack; stack && !subject->found;) {
        struct pooled_frame top = top_of(subject, stack);
        if (is_guarded(subject->ruling, &top.frame))
            pop_to(subject, fit, top.below);
        stack = top.below;
    }
    if (!subject->found)
        start_over(subject);
}

static void find_guarded_ranges(struct ruling *ruling)
{
    const struct stack_op *op = ruling->op;
    struct image *image = function_of(ruling, op->function)->image;
    uint64_t pad;
    ruling->guarded.count = 0;
    if (!image || !image->binary || !binary_address_of(image->binary, code_key_offset(op->key), &pad))
        return;
    ruling->pool->failed |=
        !unwind_ranges_of_pad(&image->symbols.unwind, image->binary, pad, &ruling->guarded);
    VEC_EACH (range, &ruling->guarded) {
        range->start += op->address - pad;
        range->end += op->address - pad;
    }
}

/* Lands in the frames that the best clue points to. Returns false if no frame fits. */
static bool land(struct subject *subject)
{
    struct ruling *ruling = subject->ruling;
    enum fit fit = subject->is_nonlocal ? FIT_EXACT : FIT_AS_NONLOCAL;
    find_guarded_ranges(ruling);
    if (ruling->guarded.count)
        land_on_pad(subject, fit);
    bool is_bounded = function_of(ruling, ruling->op->function)->kind != FUNCTION_UNBOUNDED;
    for (enum clue clue = 0; clue <= (is_bounded ? CLUE_IS_SAME_FUNCTION : 0); clue++) {
        if (subject->found && clue != CLUE_WAS_ARMED)
            break;
        /* A longjmp most likely stays in its own stack, and any other transfer most likely leaves it. */
        bool is_longjmp = clue == CLUE_IS_ARMED || clue == CLUE_WAS_ARMED;
        if (is_longjmp)
            search_stack(subject, fit, clue, subject->state, false);
        resume(subject, fit, clue, subject->state.stack);
        if (!is_longjmp)
            search_stack(subject, fit, clue, subject->state, false);
        if (clue == CLUE_IS_SAME_FUNCTION && subject->found > 1 && (ruling->op->flags & TARGET_FOLLOWS_CALL))
            first_pass_learn_landing(ruling->first_pass, ruling->op->key);
    }
    ruling->was_nonlocal |= subject->found;
    return subject->found;
}

static void jump_nonlocally(struct subject *subject)
{
    subject->ruling->was_nonlocal = true;
    if (goes_to_entry(subject) || !land(subject))
        start_task(subject, goes_to_entry(subject) ? FIT_AS_NONLOCAL : FIT_NONE, subject->state.stack, 0);
}

/* The end of a handler. */

/* The stack whose top frame is the innermost handler; with an address, the one that resumes there. */
static uint32_t find_handler(const struct subject *subject, uint64_t address)
{
    for (uint32_t stack = subject->state.stack; stack; stack = top_of(subject, stack).below) {
        struct frame frame = top_of(subject, stack).frame;
        if ((frame.flags & FRAME_IS_HANDLER) && (!address || waits_at(&frame, address)))
            return stack;
    }
    return 0;
}

/* If a handler returns past a call that was injected earlier, that call was really a task, and is being left.
 */
static void check_injected_calls(const struct subject *subject, uint32_t innermost, uint32_t resumed)
{
    for (uint32_t stack = innermost; stack != resumed;) {
        stack = top_of(subject, stack).below;
        struct frame frame = top_of(subject, stack).frame;
        if ((frame.flags & FRAME_IS_INJECTED) && !(frame.flags & FRAME_HAS_RETURNED))
            first_pass_learn_role(subject->ruling->first_pass, frame.function, FUNCTION_STARTS_TASK);
    }
}

/* Until the trace shows better: an operating system injects signal handlers, and firmware starts tasks. */
static bool is_injected(const struct subject *subject, const struct frame *handler)
{
    const struct ruling *ruling = subject->ruling;
    if (has_role(ruling, ruling->op->function, FUNCTION_IS_INJECTED | FUNCTION_STARTS_TASK))
        return has_role(ruling, ruling->op->function, FUNCTION_IS_INJECTED);
    return ruling->has_kernel || !(handler->flags & FRAME_IS_INTERRUPT);
}

static void end_handler(struct subject *subject)
{
    struct ruling *ruling = subject->ruling;
    uint32_t own = find_handler(subject, ruling->op->address), innermost = find_handler(subject, 0);
    uint32_t ends_in = top_of(subject, subject->state.stack).frame.function;
    struct pooled_frame handler = top_of(subject, innermost);
    bool switches = has_role(ruling, ends_in, FUNCTION_SWITCHES_TASKS);
    if (own || !ruling->op->address) {
        check_injected_calls(subject, innermost, own);
        pop_to(subject, FIT_EXACT, top_of(subject, own).below);
        /* Another task may have been interrupted at the very same instruction. */
        if (switches && ruling->op->address)
            resume(subject, FIT_EXACT, CLUE_WAITS_THERE, innermost);
    } else if (resume(subject, switches ? FIT_EXACT : FIT_POSSIBLE, CLUE_WAITS_THERE, innermost)) {
        if (innermost)
            first_pass_learn_role(ruling->first_pass, ends_in, FUNCTION_SWITCHES_TASKS);
    } else if (innermost && goes_to_entry(subject) && is_injected(subject, &handler.frame)) {
        enter_handler(subject, handler.below, handler.frame.returns_to, FRAME_IS_INJECTED);
    } else if (innermost && !goes_to_entry(subject) && !switches &&
               top_of(subject, handler.below).frame.function == ruling->op->function) {
        pop_to(subject, FIT_POSSIBLE, handler.below);
    } else if (innermost &&
               (goes_to_entry(subject) || switches || (handler.frame.flags & FRAME_ENDS_BY_RETURN))) {
        start_task(subject, goes_to_entry(subject) ? FIT_POSSIBLE : FIT_NONE, innermost,
                   handler.frame.returns_to);
    } else {
        start_over(subject);
    }
}

/* On Arm's M profile, a handler's last branch has no target if another exception follows at once. */
static bool ends_handler_by_return(struct subject *subject)
{
    const struct stack_op *op = subject->ruling->op;
    struct frame top = top_of(subject, subject->state.stack).frame;
    bool is_tail_call =
        op->kind != OP_RETURN && op->address &&
        (op->kind == OP_JUMP ||
         (goes_to_entry(subject) && !has_role(subject->ruling, top.function, FUNCTION_SWITCHES_TASKS)));
    if (!(top.flags & FRAME_ENDS_BY_RETURN) || is_tail_call)
        return false;
    if (op->address)
        end_handler(subject);
    else
        mark_top(subject, 0, FRAME_HAS_RETURNED);
    return true;
}

/* The rule for each operation. */

static void jump_indirectly(struct subject *subject)
{
    const struct stack_op *op = subject->ruling->op;
    uint32_t stack = subject->state.stack;
    struct pooled_frame top = top_of(subject, stack);
    bool goes_back = op->function == top.frame.former && !(op->flags & SITE_LOADS_STACK);
    if ((top.frame.flags & FRAME_IS_INJECTED) && top.frame.returns_to == op->address)
        pop_to(subject, FIT_EXACT, top.below); /* on Arm, since it must restore the link register too */
    else if (subject->is_nonlocal || ((op->flags & TARGET_FOLLOWS_CALL) && !goes_back))
        jump_nonlocally(subject);
    else if (goes_to_entry(subject) || goes_back)
        replace_top(subject, FIT_EXACT, stack, 0);
    else if (!land(subject))
        replace_top(subject, FIT_NONE, stack, 0);
    if (!subject->is_nonlocal && goes_to_entry(subject))
        subject->ruling->first_pass->finder.site_classes.items[op->site] = SITE_IS_ORDINARY;
}

static void return_from_bottom(struct subject *subject, struct frame bottom)
{
    struct ruling *ruling = subject->ruling;
    if (resume(subject, FIT_POSSIBLE, CLUE_WAITS_THERE, subject->state.stack))
        return;
    struct frame caller = {.function = ruling->op->function, .flags = FRAME_IS_FIRST | FRAME_HAS_RETURNED};
    if (!(bottom.flags & FRAME_IS_FIRST) && !goes_to_entry(subject)) {
        if (ruling->has_one_candidate)
            first_pass_learn_caller(ruling->first_pass, bottom.returns_to, ruling->op);
        caller = (struct frame){ruling->has_one_candidate ? bottom.returns_to : ruling->stack_name,
                                ruling->op->function, 0, UINT32_MAX, FRAME_HAS_UNSEEN_CALLER};
    }
    offer(subject, FIT_POSSIBLE, pushed_on(subject, 0, caller));
}

/* A retpoline calls into itself, and then returns in place of a jump or of its own return. */
static void return_from_local_call(struct subject *subject, uint32_t thunk)
{
    if (top_of(subject, thunk).frame.returns_to == subject->ruling->op->address)
        pop_to(subject, FIT_EXACT, top_of(subject, thunk).below);
    else
        replace_top(subject, FIT_POSSIBLE, thunk, 0);
}

static void return_to_caller(struct subject *subject)
{
    struct ruling *ruling = subject->ruling;
    uint32_t stack = subject->state.stack;
    struct pooled_frame top = top_of(subject, stack);
    bool is_expected = !ruling->op->address || top.frame.returns_to == ruling->op->address;
    if (is_expected && subject->is_nonlocal && ruling->op->address) {
        /* The unwinder is called never to return, so a landing pad may lie just after that call. */
        find_guarded_ranges(ruling);
        is_expected = !ruling->guarded.count;
    }
    bool binds_lazily = function_of(ruling, top.frame.former)->kind == FUNCTION_PLT_HEAD;
    if (is_expected && ruling->op->address && (top.frame.flags & FRAME_IS_FIRST)) {
        /* What passed for a new task has returned to the place that was interrupted. */
        first_pass_learn_role(ruling->first_pass, ruling->tasks->all.items[subject->state.task].function,
                              FUNCTION_IS_INJECTED);
        return_from_bottom(subject, top.frame);
    } else if (is_expected) {
        if (subject->is_nonlocal && ruling->op->address)
            resume(subject, FIT_EXACT, CLUE_WAITS_THERE, stack);
        pop_to(subject, FIT_EXACT, top.below);
    } else if (top.frame.flags & FRAME_IS_LOCAL) {
        return_from_local_call(subject, top.below);
    } else if (binds_lazily && goes_to_entry(subject)) {
        replace_top(subject, FIT_EXACT, stack, 0);
    } else if (!subject->is_nonlocal && (top.frame.flags & FRAME_IS_HANDLER)) {
        replace_top(subject, FIT_POSSIBLE, stack, FRAME_HAS_RETURNED); /* to a signal's trampoline */
    } else if (!subject->is_nonlocal && !top.below) {
        return_from_bottom(subject, top.frame);
    } else {
        jump_nonlocally(subject);
    }
}

/* Execution goes on somewhere that no traced branch led to. */
static void arrive(struct subject *subject)
{
    const struct ruling *ruling = subject->ruling;
    const struct stack_op *op = ruling->op;
    uint32_t stack = subject->state.stack;
    struct pooled_frame top = top_of(subject, stack);
    bool is_exception = op->kind == OP_EXCEPTION || op->kind == OP_M_PROFILE_EXCEPTION;
    bool handler_is_done = (top.frame.flags & FRAME_HAS_RETURNED) && (top.frame.flags & FRAME_IS_HANDLER);
    bool knows_stack = stack && op->kind != OP_ARRIVAL_FROM_MISSING_CODE;
    uint32_t resumed =
        top.below && top.frame.returns_to == op->address ? stack : find_handler(subject, op->address);
    if (is_exception && handler_is_done && (top.frame.flags & FRAME_ENDS_BY_RETURN))
        enter_handler(subject, top.below, top.frame.returns_to, FRAME_IS_INTERRUPT); /* a tail chain */
    else if (handler_is_done && !is_exception && (knows_stack || goes_to_entry(subject)))
        end_handler(subject);
    else if (resumed && (resumed == stack || knows_stack))
        pop_to(subject, FIT_EXACT, top_of(subject, resumed).below);
    else if (knows_stack && (is_exception || goes_to_entry(subject) ||
                             function_of(ruling, op->function)->kind == FUNCTION_UNBOUNDED))
        enter_handler(subject, stack, ruling->expected, is_exception ? FRAME_IS_INTERRUPT : 0);
    else if (knows_stack && top.frame.function == op->function)
        pop_to(subject, FIT_POSSIBLE, stack);
    else if (knows_stack ? !land(subject) : stack || !resume(subject, FIT_POSSIBLE, CLUE_WAITS_THERE, 0))
        start_over(subject);
}

void ruling_begin(struct ruling *ruling)
{
    ruling->fit = FIT_NONE;
    ruling->outcomes.count = ruling->departures.count = 0;
    ruling->unsure_depth = UINT32_MAX;
    ruling->was_nonlocal = false;
    memset(ruling->suspended_stacks, 0, sizeof ruling->suspended_stacks);
}

void ruling_apply(struct ruling *ruling, struct stack_state state, uint32_t origin)
{
    const struct stack_op *op = ruling->op;
    struct subject subject = {
        ruling, state, origin,
        op_has_site(op) && ruling->first_pass->finder.site_classes.items[op->site] == SITE_IS_NONLOCAL, 0};
    if ((op_has_site(op) || op->kind == OP_JUMP) && ends_handler_by_return(&subject))
        return;
    switch (op->kind) {
    case OP_RETURN: return_to_caller(&subject); break;
    case OP_JUMP: replace_top(&subject, FIT_EXACT, state.stack, 0); break;
    case OP_INDIRECT_JUMP: jump_indirectly(&subject); break;
    case OP_SETJMP_CALL: mark_top(&subject, op->site, 0); break;
    case OP_SYSTEM_RETURN: end_handler(&subject); break;
    default: arrive(&subject); break;
    }
}

void ruling_free(struct ruling *ruling)
{
    VEC_FREE(&ruling->outcomes);
    VEC_FREE(&ruling->departures);
    VEC_FREE(&ruling->running_elsewhere);
    VEC_FREE(&ruling->guarded);
    landing_region_free(&ruling->region);
}
