#include "decode/decoder.h"

#include "base/pages.h"
#include "decode/context.h"

enum {
    /* A sync point that begins this many bytes before a range may still have its checkpoint inside. */
    SYNC_LEAD = 256,
    FIRST_TIME_REACH = 512,
    STAGGER = 5 * 64,
};

struct decoder *decoder_open(struct workspace *workspace)
{
    /* A short stream touches few of a decoder's pages, so those come straight from the kernel. Lanes that all
     * began at the same offset in a page would compete for a few cache sets. */
    size_t stagger = workspace->decoders.count * STAGGER % 4096;
    uint8_t *memory = NULL;
    if (VEC_RESERVE(&workspace->decoders, 1))
        pages_reserve(&memory, stagger + sizeof(struct decoder), false);
    if (!or_memory_error(memory, &workspace->error))
        return NULL;
    struct decoder *decoder = workspace->decoders.items[workspace->decoders.count++] =
        (void *)(memory + stagger);
    decoder->memory = memory;
    decoder->workspace = workspace;
    decoder_stop(decoder);
    return decoder;
}

static void queue_event(struct decoder *decoder, struct flow_event event)
{
    assert(decoder->event_count < COUNT_OF(decoder->events));
    decoder->events[decoder->event_count++] = event;
}

/* The index in the reader's window of the packet that made the last step. */
static size_t current_index(const struct decoder *decoder)
{
    return decoder->steps.offsets[decoder->walker.step - decoder->steps.words - 1];
}

static void queue_gap(struct decoder *decoder, enum gap_cause cause, uint32_t block);

/* The thread, the time and the sync period. */

/* Tells the walker between which times the same thread runs, so that it can pass timestamps by itself. */
static void find_quiet_times(struct decoder *decoder)
{
    const struct workspace *workspace = decoder->workspace;
    uint64_t from = 0,
             until = workspace->batches_span_times && decoder->request.clock == CLOCK_FINE ? UINT64_MAX : 0;
    if (until && workspace->capture->sideband.has_trace_clock)
        context_find_quiet_ticks(&decoder->context, workspace->capture, &from, &until);
    decoder->walker.quiet_from = from;
    decoder->walker.quiet_span = until - MIN(from, until);
}

/* If the walker cannot change its address space yet, the old thread stays and is looked up again later. */
static void find_thread(struct decoder *decoder, uint64_t position)
{
    const struct workspace *workspace = decoder->workspace;
    struct flow_context *context = &decoder->context;
    uint64_t window;
    struct running_thread thread =
        context_find_thread(context, workspace->capture, decoder->range.stream, position, &window);
    if (decoder->request.wants_restarts && workspace->capture->thread_events.pause_placing == PAUSES_UNPLACED)
        window = context_window_of_restart(context, decoder->range.stream, position, decoder->is_restarting);
    if (thread.space != context->thread.space && decoder_has_begun(decoder) &&
        !walker_enter_space(&decoder->walker, thread.space)) {
        context->thread.until = 0;
        return;
    }
    if (decoder_has_begun(decoder) && context_passes_pause(context, workspace->capture, &thread, window))
        queue_gap(decoder, GAP_PAUSE, walker_block(&decoder->walker));
    if (workspace->needs.threads &&
        (thread.task != context->thread.task || thread.tid != context->thread.tid))
        queue_event(decoder, (struct flow_event){.kind = FLOW_THREAD});
    context->thread = thread;
    context->window = window;
    context->is_thread_selected = selection_has_thread(&workspace->options->selection, &thread);
}

/* Returns whether the time has changed. */
static bool set_time(struct decoder *decoder, const struct note *note)
{
    struct flow_context *context = &decoder->context;
    uint64_t before = context->time;
    context->time = note->value && decoder->request.clock == CLOCK_FINE
                        ? time_from_ticks(&decoder->workspace->capture->time, note->value)
                        : 0;
    context->coarse_ticks = note->address;
    return context->time != before;
}

static void report_time(struct decoder *decoder, const struct note *note)
{
    if (set_time(decoder, note))
        queue_event(decoder, (struct flow_event){.kind = FLOW_TIME});
}

static void add_time(struct decoder *decoder, struct flow_batch *batch, const struct note *note,
                     size_t run_count)
{
    if (set_time(decoder, note))
        batch->times[batch->time_count++] = (struct batch_time){run_count, decoder->context.time};
}

static void find_next_edge(struct decoder *decoder)
{
    struct sync_period *period = &decoder->period;
    const struct window_edge *edges = decoder->range.edges.items;
    bool is_ahead = period->edges_passed < decoder->range.edges.count &&
                    edges[period->edges_passed].sync == period->start;
    decoder->edge = is_ahead ? &edges[period->edges_passed] : NULL;
    period->instructions = is_ahead ? period->instructions : 0;
}

static void pass_edge(struct decoder *decoder)
{
    decoder->period.edges_passed++;
    find_next_edge(decoder);
}

static void begin_period(struct decoder *decoder, uint64_t position, bool is_whole)
{
    struct sync_period *period = &decoder->period;
    period->records = 0;
    period->is_whole = is_whole;
    /* Two sync points in one formatter frame have the same position. For the window they are one period. */
    if (position == period->start)
        return;
    period->start = position;
    period->instructions = 0;
    period->edges_passed =
        position ? (uint32_t)VEC_COUNT_UP_TO(&decoder->range.edges, sync, position - 1) : 0;
    find_next_edge(decoder);
    if (decoder->edge && !decoder->edge->instructions && period->edges_passed % 2 == 0)
        pass_edge(decoder);
}

/* Notes and gaps. */

static void queue_gap(struct decoder *decoder, enum gap_cause cause, uint32_t block)
{
    const struct process_code *code = &decoder->walker.code;
    struct gap gap = {
        .stream = decoder->range.stream,
        .offset = reader_file_offset(&decoder->reader, current_index(decoder)),
        .address = code_address(code, block),
        .cause = cause,
        .has_address = block_is_code(&code->graph->blocks.all[block]),
        .is_in_guest =
            space_choice_is_guest(&decoder->workspace->capture->space_choices, decoder->context.space_choice),
        .is_damage = gap_cause_shows_damage(cause, decoder->period.is_whole),
    };
    struct mapping mapping;
    gap.image = gap.has_address && space_find(code->space, gap.address, &mapping) ? mapping.image : NULL;
    gap.suspect_from = gap.is_damage ? stream_file_offset(gap.stream, decoder->period.start) : 0;
    decoder->period.is_whole &= cause == GAP_PAUSE;
    queue_event(decoder, (struct flow_event){.kind = FLOW_GAP, .gap = gap});
}

static const struct run *take_step(struct decoder *decoder, enum step_op op, uint64_t address)
{
    return walker_advance_by_note(&decoder->walker,
                                  &(struct note){.kind = NOTE_STEP, .detail = op, .address = address});
}

/* Reports a gap, and makes the walker wait for an address. */
static const struct run *lose(struct decoder *decoder, enum gap_cause cause)
{
    queue_gap(decoder, cause, walker_block(&decoder->walker));
    const struct run *run = take_step(decoder, STEP_LOSE, 0);
    walker_forget_calls(&decoder->walker);
    return run;
}

static const struct run *synchronise(struct decoder *decoder, const struct note *note)
{
    const struct block *block = &decoder->walker.code.graph->blocks.all[walker_block(&decoder->walker)];
    const struct run *run = NULL;
    if (note->detail == SYNC_AT_ADDRESS) {
        run = take_step(decoder, block->state == BLOCK_OFF ? STEP_ENABLE : STEP_UNTIL, note->address);
    } else if (note->detail == SYNC_NOT_TRACING && block->state != BLOCK_OFF) {
        if (block_is_code(block) && !walker_awaits_target(&decoder->walker))
            queue_gap(decoder, GAP_MISMATCH, walker_block(&decoder->walker));
        run = take_step(decoder, STEP_STOP, 0);
    }
    walker_forget_calls(&decoder->walker);
    decoder->must_find_thread = true;
    decoder->is_restarting = note->detail == SYNC_OF_STACK_ONLY;
    decoder->must_begin_period = !decoder->is_restarting;
    return run;
}

/* Arm's atoms fit any code, so a wrong one may show only when a sync point repeats the address. */
static const struct run *check_address(struct decoder *decoder, uint64_t address)
{
    const struct walker *walker = &decoder->walker;
    uint32_t block = walker_block(walker);
    const struct blocks *blocks = &walker->code.graph->blocks;
    unsigned alignment = isa_alignment_shift(blocks_domain_of(blocks, block)->isa);
    bool is_elsewhere = block_is_code(&blocks->all[block]) && !walker_awaits_target(walker) &&
                        (code_address(&walker->code, block) ^ address) >> alignment;
    return is_elsewhere ? lose(decoder, GAP_MISMATCH) : NULL;
}

static const struct run *change_isa(struct decoder *decoder, enum isa isa)
{
    const struct run *run = walker_awaits_target(&decoder->walker) ? lose(decoder, GAP_NO_ADDRESS) : NULL;
    walker_change_isa(&decoder->walker, isa);
    return run;
}

/* A branch that still awaits its target would keep the walker in the old space, so it is given up. */
static const struct run *change_space(struct decoder *decoder, const struct note *note)
{
    const struct workspace *workspace = decoder->workspace;
    uint16_t choice = space_choice_of(&workspace->capture->space_choices, space_id_of_note(note));
    if (choice == decoder->context.space_choice)
        return NULL;
    const struct space **spaces = decoder->range.stream->spaces;
    decoder->must_find_thread = spaces && spaces[choice] != spaces[decoder->context.space_choice];
    const struct run *run = decoder->must_find_thread && walker_awaits_target(&decoder->walker)
                                ? lose(decoder, GAP_NO_ADDRESS)
                                : NULL;
    decoder->context.space_choice = choice;
    if (workspace->needs.messages)
        queue_event(decoder, (struct flow_event){.kind = FLOW_MESSAGE, .message = *note});
    return run;
}

static void report_power(struct decoder *decoder, struct note note)
{
    note.address = note.address ? time_from_ticks(&decoder->workspace->capture->time, note.address) : 0;
    queue_event(decoder, (struct flow_event){.kind = FLOW_POWER, .message = note});
}

/* Acts on a note that the walker has just passed, and returns the run that it took, if any. */
static const struct run *apply_note(struct decoder *decoder, const struct note *note)
{
    switch (note->kind) {
    case NOTE_STEP: return walker_advance_by_note(&decoder->walker, note);
    case NOTE_GAP: return lose(decoder, (enum gap_cause)note->detail);
    case NOTE_SYNC: return synchronise(decoder, note);
    case NOTE_PLACE: return check_address(decoder, note->address);
    case NOTE_ISA: return change_isa(decoder, (enum isa)note->detail);
    case NOTE_SPACE: return change_space(decoder, note);
    case NOTE_RESTART: decoder->must_find_thread = decoder->is_restarting = true; return NULL;
    case NOTE_POWER: report_power(decoder, *note); return NULL;
    case NOTE_TIME:
        report_time(decoder, note);
        decoder->must_find_thread = context_is_outdated(&decoder->context, decoder->workspace->capture);
        return NULL;
    case NOTE_CONTEXT:
        decoder->must_find_thread = decoder->context.traced_tid != (int32_t)(note->value & INT32_MAX);
        decoder->context.traced_tid = (int32_t)(note->value & INT32_MAX);
        return NULL;
    default: queue_event(decoder, (struct flow_event){.kind = FLOW_MESSAGE, .message = *note}); return NULL;
    }
}

/* Parsing. */

static void clear_steps(struct steps *steps)
{
    steps->count = steps->note_count = 0;
}

/* Points the walker at the steps, which end with a note that stops it. */
static void hand_over_steps(struct decoder *decoder)
{
    struct steps *steps = &decoder->steps;
    steps->notes[steps->note_count].kind = NOTE_END;
    steps->words[steps->count] = step_make(STEP_NO_BITS, STEP_NOTE, steps->note_count);
    decoder->walker.step = steps->words;
    decoder->walker.notes = steps->notes;
    decoder->translated_to = NULL;
    find_quiet_times(decoder);
    decoder->workspace->steps_parsed += steps->count;
}

static void set_limit(struct decoder *decoder, uint64_t limit)
{
    decoder->range.limit = limit;
    if (decoder->phase != DECODER_BETWEEN_SEGMENTS) {
        decoder->phase = DECODER_PARSING;
        reader_set_boundary(&decoder->reader, limit);
    }
}

/* Readies the reader and the front end, and returns the graph for the segment's protocol. */
static struct graph *enter_segment(struct decoder *decoder, struct stream_point point, enum isa *first_isa)
{
    struct workspace *workspace = decoder->workspace;
    reader_start(&decoder->reader, decoder->range.stream, point, workspace->simd);
    const struct source *source = decoder->reader.segment->source;
    decoder->frontend_used = MAX(decoder->frontend_used, source->frontend->state_size);
    decoder->request = (struct parse_request){
        .config = &source->config,
        .simd = workspace->options->reports_cycles ? SIMD_PORTABLE : decoder->reader.simd,
        .clock = workspace_clock_use(workspace, decoder->range.stream),
        .space_parts = decoder->range.stream->space_parts,
        .wants_messages = workspace->needs.messages,
        .wants_interruptions = workspace->needs.interruptions,
        .wants_power = workspace->needs.power && !workspace->capture->is_emulated, /* which makes it up */
        .wants_restarts =
            workspace->needs.threads && workspace->capture->thread_events.pause_placing != PAUSES_BY_TIME,
        .has_next_segment = point.segment + 1 < decoder->range.stream->segments.count,
        .wants_cycles = workspace->options->reports_cycles,
        .checkpoint_from = SIZE_MAX,
    };
    decoder->phase = DECODER_PARSING;
    set_limit(decoder, decoder->range.limit);
    return workspace_graph_for(workspace, source, decoder->range.stream, first_isa);
}

/* Looks ahead, so that what runs before a segment's first timestamp has a time and a thread. */
static struct note find_first_time(struct decoder *decoder)
{
    struct window window = decoder->reader.window;
    struct steps *steps = &decoder->steps;
    window.limit = MIN(window.limit, FIRST_TIME_REACH);
    window.size = MIN(window.size, FIRST_TIME_REACH + WINDOW_LOOKAHEAD);
    memset(decoder->frontend, 0, decoder->frontend_used);
    steps->bits = STEP_NO_BITS;
    decoder->reader.segment->source->frontend->parse(decoder->frontend, &decoder->request, &window, steps);
    for (size_t i = 0; i < steps->note_count; i++)
        if (steps->notes[i].kind == NOTE_TIME)
            return steps->notes[i];
    return (struct note){0};
}

static bool begin_segment(struct decoder *decoder)
{
    enum isa isa;
    struct graph *graph = enter_segment(decoder, decoder->next_segment, &isa);
    if (!graph || !reader_fill(&decoder->reader, &decoder->workspace->error))
        return false;
    if (decoder->next_segment.segment == 0 && decoder->next_segment.position == 0)
        queue_event(decoder, (struct flow_event){.kind = FLOW_STREAM});
    struct note first_time =
        decoder->request.clock == CLOCK_UNUSED ? (struct note){0} : find_first_time(decoder);
    decoder_stop(decoder);
    decoder->context = (struct flow_context){.thread.tid = -1, .traced_tid = -1};
    begin_period(decoder, decoder->next_segment.position, false);
    report_time(decoder, &first_time);
    find_thread(decoder, decoder->next_segment.position);
    walker_start(&decoder->walker, graph, decoder->context.thread.space, isa);
    memset(decoder->frontend, 0, decoder->frontend_used);
    clear_steps(&decoder->steps);
    decoder->steps.bits = STEP_NO_BITS;
    return true;
}

static void end_segment(struct decoder *decoder)
{
    enum gap_cause cause;
    decoder->steps.offset = (uint32_t)decoder->reader.window.size;
    if (reader_ends_in_gap(&decoder->reader, &cause))
        steps_gap(&decoder->steps, cause);
    else
        steps_add(&decoder->steps, STEP_LOSE, 0);
    decoder->next_segment = reader_next_start(&decoder->reader);
    decoder->phase = DECODER_BETWEEN_SEGMENTS;
    /* The next segment begins in the host, and would not say so itself. */
    if (decoder->context.space_choice &&
        decoder->next_segment.segment < decoder->range.stream->segments.count)
        steps_note(&decoder->steps, (struct note){.kind = NOTE_SPACE});
}

static bool parse(struct decoder *decoder)
{
    struct reader *reader = &decoder->reader;
    if (!reader_fill(reader, &decoder->workspace->error))
        return false;
    if (reader->is_starved)
        return true;
    decoder->request.checkpoint_from = reader->boundary_index + (reader->boundary_index != SIZE_MAX);
    if (decoder->request.clock == CLOCK_COARSE)
        context_find_quiet_ticks(&decoder->context, decoder->workspace->capture, &decoder->request.quiet_from,
                                 &decoder->request.quiet_until);
    if (reader_is_used_up(reader))
        end_segment(decoder);
    else if (reader->segment->source->frontend->parse(decoder->frontend, &decoder->request, &reader->window,
                                                      &decoder->steps))
        decoder->phase = DECODER_AT_CHECKPOINT;
    return true;
}

/* Parses more steps, once the walker has used up the last ones. */
static enum decoder_result refill(struct decoder *decoder)
{
    bool is_between = decoder->phase == DECODER_BETWEEN_SEGMENTS;
    if (decoder->phase == DECODER_AT_CHECKPOINT ||
        (is_between && (decoder->next_segment.segment == decoder->range.stream->segments.count ||
                        decoder->next_segment.position >= decoder->range.limit)))
        return DECODER_STOPPED;
    clear_steps(&decoder->steps);
    if (!(is_between ? begin_segment(decoder) : parse(decoder)))
        return DECODER_FAILED;
    hand_over_steps(decoder);
    return DECODER_GOES_ON;
}

static void reset(struct decoder *decoder, const struct stream_range *range, struct stream_point point,
                  uint64_t limit)
{
    decoder_stop(decoder);
    decoder->range = *range;
    decoder->range.limit = limit;
    decoder->phase = DECODER_BETWEEN_SEGMENTS;
    decoder->next_segment = point;
    decoder->context = (struct flow_context){0};
    decoder->period = (struct sync_period){.start = UINT64_MAX};
    decoder->edge = NULL;
    decoder->event_count = decoder->rest_of_run = decoder->walker.collected_count =
        decoder->walker.passed_count = 0;
    decoder->must_find_thread = decoder->must_begin_period = decoder->is_restarting = false;
}

bool decoder_resume(struct decoder *decoder, const struct stream_range *range,
                    const struct checkpoint *checkpoint, uint64_t limit)
{
    reset(decoder, range, checkpoint->point, limit);
    if (!checkpoint->point.skip)
        return true;
    enum isa first_isa;
    struct graph *graph = enter_segment(decoder, checkpoint->point, &first_isa);
    if (!graph)
        return false;
    walker_restore(&decoder->walker, graph, &checkpoint->walker);
    decoder->context = checkpoint->context;
    decoder->period = checkpoint->period;
    find_next_edge(decoder);
    memcpy(decoder->frontend, checkpoint->frontend, sizeof checkpoint->frontend);
    decoder->steps.bits = (uint32_t)checkpoint->bits;
    clear_steps(&decoder->steps);
    hand_over_steps(decoder);
    return true;
}

struct stream_point decoder_point(const struct decoder *decoder)
{
    return decoder->phase == DECODER_BETWEEN_SEGMENTS
               ? decoder->next_segment
               : reader_point_after(&decoder->reader, decoder->reader.window.at - 1);
}

void decoder_save(const struct decoder *decoder, struct checkpoint *checkpoint)
{
    if (decoder->phase == DECODER_BETWEEN_SEGMENTS) {
        *checkpoint = (struct checkpoint){.point = decoder_point(decoder)};
        return;
    }
    checkpoint->point = decoder_point(decoder);
    checkpoint->bits = decoder->steps.bits;
    checkpoint->context = decoder->context;
    checkpoint->period = decoder->period;
    walker_save(&decoder->walker, &checkpoint->walker);
    memcpy(checkpoint->frontend, decoder->frontend, sizeof checkpoint->frontend);
}

/* Where to start reading to find the first checkpoint at or after a position. Which source a formatter frame
 * there belongs to is not known, so it is taken to be this stream's. */
static struct stream_point point_before(const struct stream *stream, uint64_t position)
{
    size_t index = position ? VEC_COUNT_UP_TO(&stream->segments, start, position - 1) : 0;
    const struct segment *segment = index ? &stream->segments.items[index - 1] : NULL;
    if (!segment || segment->end <= position)
        return (struct stream_point){.position = position, .segment = (uint32_t)index};
    uint64_t within =
        (position - segment->start - MIN(position - segment->start, SYNC_LEAD)) / FRAME_SIZE * FRAME_SIZE;
    return (struct stream_point){segment->start + within, (uint32_t)index - 1, 0,
                                 within && segment->is_framed ? segment->source->trace_id : 0};
}

enum decoder_result decoder_begin_within(struct decoder *decoder, const struct stream_range *range,
                                         uint64_t start, uint64_t limit)
{
    struct flow_batch unused;
    enum decoder_result outcome = DECODER_STOPPED;
    reset(decoder, range, point_before(range->stream, start), start);
    while (start && (outcome = decoder_next(decoder, &unused, 1)) == DECODER_GOES_ON) {
        const struct window *window = &decoder->reader.window;
        if (decoder->phase == DECODER_PARSING && window->at && decoder_point(decoder).position >= limit)
            return DECODER_STOPPED;
    }
    if (outcome == DECODER_FAILED || decoder_point(decoder).position >= limit)
        return outcome;
    set_limit(decoder, limit);
    return DECODER_GOES_ON;
}

/* Walking. */

static uint64_t *next_step(struct decoder *decoder)
{
    return decoder->steps.words + (decoder->walker.step - decoder->steps.words);
}

/* The address space can change only at a note that the walker may not pass. */
static void translate_next_steps(struct decoder *decoder)
{
    const struct process_code *code = &decoder->walker.code;
    uint64_t *step = next_step(decoder);
    while ((step = translate_steps(code->translator, step, code->graph->rules.packs_addresses)) &&
           walker_may_pass(&decoder->walker, &decoder->steps.notes[step_address(*step)]))
        step++;
    decoder->translated_to = step;
}

static void untranslate_next_steps(struct decoder *decoder)
{
    const struct process_code *code = &decoder->walker.code;
    for (uint64_t *step = next_step(decoder); step < decoder->translated_to; step++)
        step = untranslate_steps(code->translator, step, code->graph->rules.packs_addresses);
}

/* Empties a graph that is full, and puts all its decoders back where they were. */
static bool clear_graph(struct workspace *workspace, struct graph *graph)
{
    struct decoder **decoders = workspace->decoders.items;
    AUTO_FREE struct walker_state *states =
        or_memory_error(malloc(workspace->decoders.count * sizeof *states), &workspace->error);
    if (!states || (workspace->before_clearing && !workspace->before_clearing(workspace->owner, graph)))
        return false;
    for (size_t i = 0; i < workspace->decoders.count; i++) {
        const struct process_code *code = &decoders[i]->walker.code;
        if (code->graph != graph)
            continue;
        assert(!decoder_is_inside_run(decoders[i]));
        walker_save(&decoders[i]->walker, &states[i]);
        if (code->translator && !decoder_must_translate(decoders[i]))
            untranslate_next_steps(decoders[i]);
    }
    graph_clear(graph);
    for (size_t i = 0; i < workspace->decoders.count && !graph_has_failed(graph); i++) {
        if (decoders[i]->walker.code.graph != graph)
            continue;
        walker_restore(&decoders[i]->walker, graph, &states[i]);
        if (decoders[i]->walker.code.translator && !decoder_must_translate(decoders[i]))
            translate_next_steps(decoders[i]);
    }
    return true;
}

/* If the next edge of the window falls in a run, adds the part before the edge and returns true. */
static bool cut_at_edge(struct decoder *decoder, struct flow_batch *batch, uint32_t run)
{
    struct graph *graph = batch->code.graph;
    uint64_t length = path_length(graph, path_of(graph, run));
    uint64_t room =
        decoder->edge->instructions - MIN(decoder->period.instructions, decoder->edge->instructions);
    bool opens = decoder->period.edges_passed % 2 == 0;
    decoder->period.instructions += MIN(length, room);
    if (length < room || (length == room && !opens))
        return false;
    batch->run_storage[batch->count++] = path_split(graph, run, (uint32_t)room, &decoder->rest_of_run);
    pass_edge(decoder);
    return true;
}

/* Adds a run to the batch, and returns whether more may follow it there. */
static bool add_run(struct decoder *decoder, struct flow_batch *batch, const struct run *run)
{
    uint32_t number = run_number(&batch->code.graph->runs, run);
    bool has_gap = !run_is_regular(run) && run->irregular.has_gap,
         is_long = !run_is_regular(run) && run->irregular.is_long;
    if (UNLIKELY(decoder->edge) && cut_at_edge(decoder, batch, number))
        return false;
    batch->run_storage[batch->count++] = number;
    if (LIKELY(!has_gap))
        return !is_long;
    const uint32_t *gap = path_find_gap(path_of(batch->code.graph, number));
    if (gap) {
        queue_gap(decoder, (enum gap_cause)gap[1], *gap >> PATH_SHIFT);
        decoder->rest_of_run = gap[2] ? (uint32_t)(gap + 2 - batch->code.graph->runs.paths) : 0;
    }
    return !is_long;
}

/* A batch has one sync period and one thread, so this is done between batches. */
static void catch_up_context(struct decoder *decoder)
{
    uint64_t position = reader_point_after(&decoder->reader, current_index(decoder)).position;
    if (decoder->must_begin_period)
        begin_period(decoder, position, true);
    decoder->must_begin_period = decoder->must_find_thread = false;
    find_thread(decoder, position);
    decoder->is_restarting = false;
    find_quiet_times(decoder);
}

/* Takes what is next, and returns whether the batch has room for more. */
static bool advance(struct decoder *decoder, struct flow_batch *batch, size_t max_runs)
{
    struct walker *walker = &decoder->walker;
    const struct run *run = NULL;
    if (decoder->rest_of_run) {
        graph_make_room(walker->code.graph, 0);
        run = runs_add_tail(&walker->code.graph->runs, decoder->rest_of_run);
        decoder->rest_of_run = 0;
    } else if (decoder->must_find_thread) {
        if (batch->count || batch->time_count)
            return false;
        catch_up_context(decoder);
        if (!decoder->event_count)
            decoder_start_batch(decoder, batch);
    } else if (decoder_must_translate(decoder)) {
        translate_next_steps(decoder);
    } else if (!walker_is_at_note(walker)) {
        /* A lane asks for one run, and near an edge each must be measured. */
        size_t room = decoder->edge ? 1 : max_runs - batch->count;
        size_t count =
            room > 1 ? walker_collect_known_runs(walker, batch->run_storage + batch->count, room) : 0;
        batch->count += count;
        run = count ? NULL : walker_advance(walker);
    } else {
        const struct note *note = &decoder->steps.notes[step_address(*walker->step)];
        if (note->kind == NOTE_END)
            return false;
        walker->step++;
        if (walker_may_pass(walker, note) && batch->time_count < FLOW_BATCH_TIMES)
            add_time(decoder, batch, note, batch->count);
        else
            run = apply_note(decoder, note);
    }
    return (!run || add_run(decoder, batch, run)) && batch->count < max_runs && !decoder->event_count &&
           !graph_is_full(walker->code.graph);
}

static bool has_used_up_steps(const struct decoder *decoder)
{
    const struct walker *walker = &decoder->walker;
    return !decoder_has_begun(decoder) ||
           (walker->step == decoder->steps.words + decoder->steps.count && !walker_must_pop(walker) &&
            !decoder->rest_of_run && !decoder->must_find_thread);
}

void decoder_start_batch(struct decoder *decoder, struct flow_batch *batch)
{
    batch->stream = decoder->range.stream;
    batch->code = decoder->walker.code;
    batch->context = decoder->context;
    batch->period = &decoder->period;
    batch->is_in_window = decoder_is_in_window(decoder);
    batch->is_selected = decoder_is_selected(decoder);
    batch->count = batch->time_count = 0;
    batch->runs = batch->run_storage;
    batch->event.kind = FLOW_NOTHING;
    batch->after = &decoder->context;
    batch->clock = NULL;
    batch->interval = NULL;
}

static void take_collected(struct decoder *decoder, struct flow_batch *batch)
{
    struct walker *walker = &decoder->walker;
    memcpy(batch->run_storage, walker->collected, walker->collected_count * sizeof *batch->runs);
    batch->count = walker->collected_count;
    for (size_t i = 0; i < walker->passed_count; i++)
        add_time(decoder, batch, &walker->notes[walker->passed[i].note], walker->passed[i].run_count);
    walker->collected_count = walker->passed_count = 0;
}

enum decoder_result decoder_next(struct decoder *decoder, struct flow_batch *batch, size_t max_runs)
{
    bool collected = walker_has_collected(&decoder->walker);
    enum decoder_result outcome =
        !collected && !decoder->event_count && has_used_up_steps(decoder) ? refill(decoder) : DECODER_GOES_ON;
    struct graph *graph = decoder->walker.code.graph;
    bool walks = outcome == DECODER_GOES_ON && !decoder->event_count && !(collected && graph_is_full(graph));
    if (walks && graph_is_full(graph) && !decoder->rest_of_run && !clear_graph(decoder->workspace, graph))
        return DECODER_FAILED;
    decoder_start_batch(decoder, batch);
    if (collected)
        take_collected(decoder, batch);
    max_runs = MIN(batch->count + max_runs, FLOW_BATCH_RUNS);
    while (walks && !graph_has_failed(graph))
        walks = advance(decoder, batch, max_runs);
    if (graph && graph_has_failed(graph) && !FAIL_MEMORY(&decoder->workspace->error))
        return DECODER_FAILED;
    if (decoder->event_count) {
        batch->event = decoder->events[0];
        if (--decoder->event_count)
            memmove(decoder->events, decoder->events + 1, decoder->event_count * sizeof *decoder->events);
    }
    return outcome;
}
