#include "export/timelines/system_tracks.h"

#include "export/event_text.h"
#include "export/timelines/fxt.h"

#include <inttypes.h>

enum {
    CPUS_PID = 1 << 28, /* its tracks' ids follow it: above any real one, and below those of the messages */
    SLOT_TRACK = 1,
    SLOT_CATEGORY = 1,
    SLOT_NAME,
    MAX_STACK_TEXT = 7000, /* an argument is cut at 8,000 bytes */
};

enum track_kind {
    TRACK_FREQUENCY,
    TRACK_SLEEP,
    TRACK_THREADS,
    TRACK_SWITCHED_OUT,
    TRACK_SAMPLES,
    TRACK_KINDS
};

struct writer {
    struct timeline *timeline;
    const struct stacks *stacks;
    const struct selection *selection;
    uint64_t from, last; /* the time window, both included */
    struct output_file *output;
    struct error *error;
    struct buffer out;
    struct map tracks;  /* their ids, by kind and owner */
    struct map threads; /* 1 + the number of a thread that has calls, by its id */
    uint64_t counts[TRACK_KINDS];
};

static void writer_free(struct writer *writer)
{
    buffer_free(&writer->out);
    map_free(&writer->tracks);
    map_free(&writer->threads);
}

/* A CPU, a stream or a thread. */
struct owner {
    uint64_t key, pid;
    const char *name;
};

static bool has_room(struct writer *writer, enum track_kind kind)
{
    bool has_room = writer->counts[kind]++ < writer->timeline->max_marks;
    writer->timeline->surplus_marks += !has_room;
    return has_room;
}

/* Readies the slots for an event, and names its track if that is new. */
static struct fxt_event event_on(struct writer *writer, enum track_kind kind, struct owner owner,
                                 const char *name, uint64_t time)
{
    static const char *const titles[] = {"frequency", "sleep", "threads", "switched out", "samples"};
    uint64_t *tid = map_at_key(&writer->tracks, KEY_OF(NULL, kind, owner.key));
    writer->out.failed |= !tid;
    if (tid && !*tid) {
        *tid = CPUS_PID + writer->tracks.count;
        if (owner.pid == CPUS_PID)
            fxt_name_process(&writer->out, CPUS_PID, "CPUs");
        fxt_name_thread(&writer->out, owner.pid, *tid, text_printf("%s, %s", owner.name, titles[kind]).text);
    }
    fxt_add_thread(&writer->out, SLOT_TRACK, owner.pid, tid ? *tid : 0);
    fxt_add_string(&writer->out, SLOT_NAME, name);
    return (struct fxt_event){FXT_INSTANT, SLOT_TRACK, SLOT_CATEGORY, SLOT_NAME, time};
}

/* Writes the part of a slice that lies in the window. `detail` is a key and its value, or NULL. */
static void add_slice(struct writer *writer, enum track_kind kind, struct owner owner, const char *name,
                      uint64_t start, uint64_t end, const char *const *detail)
{
    if (start > writer->last || end < writer->from || end < start || !has_room(writer, kind))
        return;
    struct fxt_event event = event_on(writer, kind, owner, name, MAX(start, writer->from));
    event.type = FXT_BEGIN;
    fxt_add_event(&writer->out, event);
    event.type = FXT_END;
    event.time = MIN(end, writer->last);
    fxt_add_event_with_arguments(&writer->out, event, detail, detail != NULL);
}

static bool drain(struct writer *writer)
{
    return output_file_drain_if_full(writer->output, &writer->out, writer->error);
}

/* Power. */

/* What a stream's earlier events have left open. */
struct power_state {
    const struct power_event *frequency; /* the last before the window, until it is written */
    const struct power_event *sleep;
};

static uint64_t time_of(const struct writer *writer, const struct power_event *event)
{
    return writer->stacks->has_time ? event->note.address : event->instructions;
}

static struct owner owner_of_stream(const struct stream *stream)
{
    return (struct owner){(uintptr_t)stream, CPUS_PID, stream->name};
}

static void add_frequency(struct writer *writer, const struct power_event *event)
{
    uint64_t megahertz = power_megahertz(writer->stacks->capture, event->stream, event->note.value);
    if (!has_room(writer, TRACK_FREQUENCY))
        return;
    fxt_add_counter(&writer->out,
                    event_on(writer, TRACK_FREQUENCY, owner_of_stream(event->stream),
                             text_printf("%s frequency", event->stream->name).text,
                             MAX(time_of(writer, event), writer->from)),
                    megahertz ? "MHz" : "times the bus clock", megahertz ? megahertz : event->note.value);
}

/* A sleep lasts until the core wakes or enters another state. A stop that comes with no state, as at a change
 * of frequency, is a mark, and so is a request. */
static void add_sleep_event(struct writer *writer, struct power_state *state, const struct power_event *event)
{
    AUTO(buffer_free) struct buffer text = {0};
    enum power_change change = (enum power_change)event->note.detail;
    struct owner owner = owner_of_stream(event->stream);
    uint64_t time = time_of(writer, event);
    power_describe(writer->stacks->capture, event->stream, &event->note, &text);
    if (state->sleep && (change == POWER_SLEEP || change == POWER_WAKE)) {
        add_slice(writer, TRACK_SLEEP, owner, sleep_state_name(&state->sleep->note).text,
                  time_of(writer, state->sleep), time, (const char *[]){"end", buffer_text(&text)});
        state->sleep = NULL;
    } else if (change != POWER_SLEEP && !state->sleep && time >= writer->from && time <= writer->last &&
               has_room(writer, TRACK_SLEEP)) {
        fxt_add_event(&writer->out, event_on(writer, TRACK_SLEEP, owner, buffer_text(&text), time));
    }
    state->sleep = change == POWER_SLEEP ? event : state->sleep;
    writer->out.failed |= text.failed;
}

static void add_power_event(struct writer *writer, struct power_state *state, const struct power_event *event)
{
    uint64_t time = time_of(writer, event);
    if (event->note.detail != POWER_FREQUENCY) {
        add_sleep_event(writer, state, event);
        return;
    }
    if (state->frequency && time > writer->from)
        add_frequency(writer, state->frequency);
    state->frequency = time < writer->from ? event : NULL;
    if (time >= writer->from && time <= writer->last)
        add_frequency(writer, event);
}

static bool write_power(struct writer *writer)
{
    AUTO(map_free) struct map numbers = {0};
    AUTO_FREE VEC(struct power_state) states = {0};
    VEC_EACH (event, &writer->stacks->power.events) {
        uint64_t *number = map_at(&numbers, (uintptr_t)event->stream);
        if (!number || !VEC_EXTEND_TO(&states, numbers.count) || !states.items)
            return FAIL_MEMORY(writer->error);
        *number = *number ? *number : numbers.count;
        if (event->note.address || !writer->stacks->has_time)
            add_power_event(writer, &states.items[*number - 1], event);
        if (!drain(writer))
            return false;
    }
    VEC_EACH (state, &states) {
        if (state->frequency)
            add_frequency(writer, state->frequency);
        if (state->sleep)
            add_slice(writer, TRACK_SLEEP, owner_of_stream(state->sleep->stream),
                      sleep_state_name(&state->sleep->note).text, time_of(writer, state->sleep),
                      MAX(time_of(writer, state->sleep), writer->timeline->end),
                      (const char *[]){"cut", "at its end"});
    }
    return true;
}

/* Threads. */

static const struct thread_identity *thread_with_calls(const struct writer *writer, int32_t tid)
{
    uint64_t number = tid < 0 ? 0 : map_get(&writer->threads, (uint64_t)tid);
    return number ? &writer->stacks->threads.items[number - 1] : NULL;
}

static struct short_text name_of_thread(const struct running_thread *thread)
{
    const char *name = thread->task && thread->task->name[0] ? thread->task->name : "thread";
    return thread->tid ? text_printf("%s %" PRId64, name, thread->tid) : text_printf("idle");
}

static uint64_t pid_of(const struct thread_identity *thread)
{
    return thread->pid > 0 ? (uint64_t)thread->pid : CPUS_PID;
}

static bool shows_cpu(const struct writer *writer, int32_t cpu)
{
    if (cpu < 0 || !writer->selection->streams.count)
        return cpu >= 0;
    VEC_EACH (stream, &writer->stacks->capture->streams)
        if ((*stream)->cpu == cpu)
            return selection_names_stream(writer->selection, *stream);
    return false;
}

/* Writes what lies between two switches of one thread: its turn on a CPU, or its wait for the next. */
static void add_between(struct writer *writer, const struct context_switch *first,
                        const struct context_switch *second)
{
    const struct running_thread running =
        sideband_locate(&writer->stacks->capture->sideband, first->tid, first->cpu, first->time);
    const struct thread_identity *thread = thread_with_calls(writer, first->tid);
    if (first->is_out == second->is_out || !selection_has_thread(writer->selection, &running))
        return;
    struct short_text name = name_of_thread(&running);
    if (first->is_out && thread)
        add_slice(writer, TRACK_SWITCHED_OUT, (struct owner){thread->number, pid_of(thread), name.text},
                  first->is_preempted ? "preempted" : "blocked", first->time, second->time, NULL);
    else if (!first->is_out && first->cpu == second->cpu && shows_cpu(writer, first->cpu))
        add_slice(writer, TRACK_THREADS,
                  (struct owner){(uint32_t)first->cpu, CPUS_PID, text_printf("cpu%d", first->cpu).text},
                  name.text, first->time, second->time, NULL);
}

static bool write_switches(struct writer *writer)
{
    AUTO_FREE context_switches switches = {0};
    AUTO(map_free) struct map latest = {0}; /* 1 + the index of each thread's last switch */
    if (!thread_events_sort_switches(&writer->stacks->capture->thread_events, &switches))
        return FAIL_MEMORY(writer->error);
    VEC_EACH (each, &switches) {
        if (each->tid <= 0)
            continue;
        uint64_t *last = map_at(&latest, (uint64_t)each->tid);
        if (!last)
            return FAIL_MEMORY(writer->error);
        if (*last)
            add_between(writer, &switches.items[*last - 1], each);
        *last = (uint64_t)(each - switches.items) + 1;
        if (!drain(writer))
            return false;
    }
    return true;
}

/* Samples. */

static void describe_stack(const struct sample_stacks *samples, uint32_t frame, struct buffer *text)
{
    for (; frame && text->size < MAX_STACK_TEXT; frame = samples->frames.items[frame].caller)
        buffer_printf(
            text, "%s%s", text->size ? " < " : "",
            functions_get(&samples->stacks->functions, samples->frames.items[frame].function)->name);
    buffer_add_text(text, frame ? " < ..." : text->size ? "" : "unknown");
}

/* Finds the owner of a sample's track, whose name is kept in `name`. Returns false if it is not selected. A
 * thread may have no calls, as when it ran only between windows. */
static bool find_owner(const struct writer *writer, const struct event_sample *sample, struct buffer *name,
                       struct owner *owner)
{
    const struct thread_identity *thread = thread_with_calls(writer, sample->tid);
    if (thread) {
        thread_describe(thread, name);
        *owner = (struct owner){thread->number, pid_of(thread), buffer_text(name)};
        return true;
    }
    const struct running_thread running =
        sideband_locate(&writer->stacks->capture->sideband, sample->tid, sample->cpu, sample->time);
    buffer_add_text(name, name_of_thread(&running).text);
    *owner = (struct owner){BIT(32) | (uint32_t)sample->tid, CPUS_PID, buffer_text(name)};
    return selection_has_thread(writer->selection, &running) &&
           (!writer->selection->streams.count || shows_cpu(writer, sample->cpu));
}

static void add_sample(struct writer *writer, const struct sample_stacks *samples,
                       const struct placed_sample *placed, struct owner owner)
{
    AUTO(buffer_free) struct buffer stack = {0};
    const struct event_sample *sample = placed->sample;
    describe_stack(samples, placed->frame, &stack);
    const char *arguments[] = {
        "stack",     buffer_text(&stack),
        "certainty", placed->is_exact ? "exact" : placed->frame ? "a guess" : "not in the decoded trace",
        "ip",        text_printf("%" PRIx64, sample->address).text,
        "period",    number_grouped(sample->period).text};
    fxt_add_event_with_arguments(
        &writer->out,
        event_on(writer, TRACK_SAMPLES, owner,
                 writer->stacks->capture->thread_events.event_names.items[sample->event], sample->time),
        arguments, COUNT_OF(arguments) / 2 - !sample->period);
    writer->out.failed |= stack.failed;
    writer->timeline->samples++;
    writer->timeline->exact_samples += placed->is_exact;
}

/* A choice of functions or of binaries leaves out the samples that it gives no stack. */
static bool write_samples(struct writer *writer, const struct sample_stacks *samples)
{
    bool needs_stack = writer->stacks->focus || writer->selection->images.count;
    VEC_EACH (placed, &samples->samples) {
        AUTO(buffer_free) struct buffer name = {0};
        struct owner owner;
        if (placed->time >= writer->from && placed->time <= writer->last && (placed->frame || !needs_stack) &&
            find_owner(writer, placed->sample, &name, &owner) && has_room(writer, TRACK_SAMPLES))
            add_sample(writer, samples, placed, owner);
        writer->out.failed |= name.failed;
        if (!drain(writer))
            return false;
    }
    return true;
}

bool system_tracks_write(struct timeline *timeline, const struct sample_stacks *samples,
                         struct output_file *output, struct error *error)
{
    const struct stacks *stacks = samples->stacks;
    const struct thread_events *events = &stacks->capture->thread_events;
    const struct selection *selection = &stacks->options->selection;
    bool has_clock = stacks->has_time && stacks->capture->sideband.has_trace_clock;
    AUTO(writer_free)
    struct writer writer = {timeline, stacks,        selection, selection->from, selection->until - 1,
                            output,   .error = error};
    timeline->has_untimed_samples = events->samples.count && !(has_clock && samples->samples.count);
    if (!stacks->power.events.count && !events->switches.count && !events->samples.count)
        return true;
    VEC_EACH (thread, &stacks->threads)
        if (thread->tid >= 0 && !map_get(&writer.threads, (uint64_t)thread->tid) &&
            !map_add(&writer.threads, (uint64_t)thread->tid, thread->number + 1))
            return FAIL_MEMORY(error);
    fxt_add_string(&writer.out, SLOT_CATEGORY, "system");
    return write_power(&writer) &&
           (!has_clock || (write_switches(&writer) && write_samples(&writer, samples))) &&
           output_file_drain(output, &writer.out, error);
}
