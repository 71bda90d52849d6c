/* Simulates the scheduler, and writes the records that the kernel would. Each instruction takes one
 * nanosecond. */
#include "capture/perf/writer.h"
#include "emulate/unit.h"
#include "proto/coresight/frames.h"
#include "tools/timeshare.h"

enum {
    BOOT_TIME = 1000000000,
    KERNEL_TIME = 1000, /* before and after each record */
    BUFFER_SIZE = 1 << 20,
    MAX_CPUS = 48,
};

struct cpu {
    int32_t number;
    uint32_t ring;
    struct encoder *encoder;
    struct thread *current; /* NULL when idle */
    struct buffer trace;    /* has AUX records, but is not yet in the file */
    uint64_t written;
};

struct machine {
    struct plan *plan;
    struct emulated_unit unit;
    struct perf_writer *writer;
    struct cpu cpus[MAX_CPUS];
    VEC(struct thread *) queue;
    size_t queue_head, unfinished;
    struct error *error;
};

static struct perf_origin origin_of(const struct cpu *cpu, const struct thread *thread)
{
    return (struct perf_origin){thread ? thread->pid : 0, thread ? thread->tid : 0, cpu->number,
                                cpu->encoder->time, 0};
}

/* Advances the CPU's clock past a visit to the kernel, and returns a record origin in the middle of that
 * visit. */
static struct perf_origin enter_kernel(struct cpu *cpu)
{
    struct perf_origin origin = origin_of(cpu, cpu->current);
    origin.time += KERNEL_TIME;
    cpu->encoder->time = origin.time + KERNEL_TIME;
    return origin;
}

static unsigned legacy_trace_id(int32_t cpu)
{
    return 0x10 + 2 * (unsigned)cpu;
}

static void announce_trace(struct machine *machine, struct cpu *cpu)
{
    struct encoder *encoder = cpu->encoder;
    struct perf_origin origin = origin_of(cpu, cpu->current);
    struct frame_packer packer = {0};
    size_t before = cpu->trace.size;
    if (!encoder->out.size)
        return;
    if (machine->unit.source.protocol->can_be_framed) {
        frames_pack(&packer, (uint8_t)legacy_trace_id(cpu->number), encoder->out.bytes, encoder->out.size,
                    &cpu->trace);
        frames_finish(&packer, &cpu->trace);
        frames_add_padding(&cpu->trace);
    } else {
        buffer_add(&cpu->trace, encoder->out.bytes, encoder->out.size);
        buffer_add_zeros(&cpu->trace, -cpu->trace.size % 16);
    }
    perf_record_aux(machine->writer, &origin, cpu->written + before, cpu->trace.size - before, 0);
    encoder_clear_output(encoder);
    encoder_request_sync(encoder);
}

static void save_trace(struct machine *machine, struct cpu *cpu)
{
    struct perf_trace trace = {.ring = cpu->ring,
                               .cpu = cpu->number,
                               .tid = machine->plan->follows_tasks ? machine->plan->threads.items->tid : -1,
                               .offset = cpu->written,
                               .reference = cpu->encoder->time,
                               .parts = {{cpu->trace.bytes, cpu->trace.size}}};
    if (cpu->trace.size)
        perf_writer_add_trace(machine->writer, &trace);
    cpu->written += cpu->trace.size;
    cpu->trace.size = 0;
}

static void record_switch(struct machine *machine, struct cpu *cpu, const struct thread *thread,
                          const struct thread *other, uint16_t misc)
{
    bool is_wide = !machine->plan->follows_tasks;
    struct perf_origin origin = origin_of(cpu, thread), peer = origin_of(cpu, other);
    if (!thread && !is_wide)
        return;
    struct buffer *out = perf_writer_begin_record(
        machine->writer, is_wide ? PERF_RECORD_SWITCH_CPU_WIDE : PERF_RECORD_SWITCH, misc);
    buffer_add(out, (int32_t[]){peer.pid, peer.tid}, is_wide ? 2 * sizeof(int32_t) : 0);
    perf_writer_end_record(machine->writer, &origin);
}

static void switch_to(struct machine *machine, struct cpu *cpu, struct thread *next)
{
    struct thread *previous = cpu->current;
    cpu->encoder->time += KERNEL_TIME;
    if (machine->plan->follows_tasks || cpu->encoder->out.size >= BUFFER_SIZE)
        announce_trace(machine, cpu);
    if (cpu->trace.size >= BUFFER_SIZE)
        save_trace(machine, cpu);
    record_switch(machine, cpu, previous, next, PERF_RECORD_MISC_SWITCH_OUT);
    cpu->encoder->time += KERNEL_TIME / 4;
    cpu->current = next;
    if (next && machine->plan->follows_tasks && !(next->visited_cpus & BIT(cpu->ring))) {
        struct perf_origin origin = origin_of(cpu, next);
        perf_record_trace_start(machine->writer, &origin);
        next->visited_cpus |= BIT(cpu->ring);
    }
    record_switch(machine, cpu, next, previous, 0);
    cpu->encoder->time += KERNEL_TIME;
    cpu->encoder->thread = next ? (uint32_t)next->tid : 0;
}

static void stop(struct cpu *cpu, enum exception_cause cause, struct isa_address resume)
{
    if (cpu->encoder->is_tracing)
        encoder_exception(cpu->encoder, &(struct encoder_exception){.cause = cause, .resume = resume});
}

static uint64_t shift_of(const struct thread *thread, const struct strip *strip)
{
    return strip->mapping.image->binary->header.e_type == ET_DYN ? thread->shift : 0;
}

/* Maps the strip's code, unless it is there already. */
static bool provide_code(struct machine *machine, struct cpu *cpu, const struct strip *strip,
                         struct isa_address at)
{
    struct thread *thread = cpu->current;
    struct mapping wanted = strip->mapping, found;
    wanted.start += shift_of(thread, strip);
    wanted.end += shift_of(thread, strip);
    if (space_find(&thread->space, at.address, &found) && found.image == wanted.image &&
        mapping_offset_of(&found, at.address) == mapping_offset_of(&wanted, at.address))
        return true;
    stop(cpu, CAUSE_FAULT, at);
    struct perf_origin origin = enter_kernel(cpu);
    perf_record_mapping(machine->writer, &origin,
                        &(struct perf_mapping){.start = wanted.start,
                                               .end = wanted.end,
                                               .offset = wanted.offset,
                                               .path = wanted.image->name,
                                               .build_id = wanted.image->build_id});
    return space_map(&thread->space, wanted, machine->error);
}

/* Returns the place at which the thread goes on. */
static struct isa_address run_strip(struct cpu *cpu, const struct act *act, const struct strip *strip)
{
    const struct flow *flow = act->flow;
    uint64_t shift = shift_of(cpu->current, strip);
    const struct strip *next =
        act->at + 1 < flow->order.count ? &flow->strips.items[flow->order.items[act->at + 1]] : NULL;
    struct isa_address end = {strip->end + shift, flow->isa};
    struct encoder_step step = {.at = {strip->last + shift, flow->isa}, .insn = strip->insn, .next = end};
    step.next.address = next ? next->start + shift_of(cpu->current, next) : end.address;
    step.passed = !step.insn.conditional || step.next.address != end.address;
    cpu->encoder->time += strip->count;
    if (step.insn.kind == INSN_SYSTEM_CALL) {
        stop(cpu, CAUSE_SYSTEM_CALL, end);
        enter_kernel(cpu);
    } else if (step.insn.kind != INSN_PLAIN) {
        encoder_step(cpu->encoder, &step);
    } else if (step.next.address != end.address) {
        stop(cpu, CAUSE_INTERRUPT, end);
    }
    return step.next;
}

static bool run_slice(struct machine *machine, struct cpu *cpu)
{
    struct thread *thread = cpu->current;
    struct act *act = &thread->acts.items[thread->act];
    const struct mapping *provided = &(struct mapping){0};
    struct isa_address at = {0};
    if (thread->must_exec) {
        struct perf_origin origin = enter_kernel(cpu);
        perf_record_name(machine->writer, &origin, act->flow->name, true);
        space_free(&thread->space);
    }
    for (uint64_t ran = 0; ran < machine->plan->slice && act->at < act->end; act->at++) {
        const struct strip *strip = &act->flow->strips.items[act->flow->order.items[act->at]];
        at = (struct isa_address){strip->start + shift_of(thread, strip), act->flow->isa};
        if (memcmp(provided, &strip->mapping, sizeof *provided) != 0 &&
            !provide_code(machine, cpu, strip, at))
            return false;
        provided = &strip->mapping;
        if (!cpu->encoder->is_tracing)
            encoder_start(cpu->encoder, at);
        at = run_strip(cpu, act, strip);
        ran += strip->count;
    }
    stop(cpu, CAUSE_INTERRUPT, at);
    thread->must_exec = act->at == act->end;
    thread->act += thread->must_exec;
    return true;
}

static bool enqueue(struct machine *machine, struct thread *thread)
{
    return VEC_PUSH(&machine->queue, thread) || FAIL_MEMORY(machine->error);
}

static bool fork_next(struct machine *machine, struct cpu *cpu)
{
    struct thread *parent = cpu->current, *child = parent + 1;
    if (parent->has_forked || parent == VEC_LAST(&machine->plan->threads))
        return true;
    parent->has_forked = true;
    struct perf_origin origin = enter_kernel(cpu);
    origin.pid = child->pid;
    origin.tid = child->tid;
    perf_record_task(machine->writer, &origin, PERF_RECORD_FORK, 0, parent->pid, parent->tid);
    child->must_exec = child->acts.items->flow != parent->acts.items->flow || child->shift != parent->shift;
    child->space = (struct space){0};
    return space_overlay(&child->space, &parent->space, machine->error) && enqueue(machine, child);
}

/* Ends the CPU's time slice. The thread always leaves the CPU, which idles if no other thread is ready. */
static bool take_turn(struct machine *machine, struct cpu *cpu)
{
    struct thread *previous = cpu->current;
    bool has_exited = previous && previous->act == previous->acts.count;
    if (previous && !fork_next(machine, cpu))
        return false;
    if (has_exited) {
        struct perf_origin origin = enter_kernel(cpu);
        perf_record_task(machine->writer, &origin, PERF_RECORD_EXIT, 0, 1, 1);
        machine->unfinished--;
    }
    struct thread *next =
        machine->queue_head < machine->queue.count ? machine->queue.items[machine->queue_head++] : NULL;
    if (previous || next)
        switch_to(machine, cpu, next);
    else
        enter_kernel(cpu);
    /* Advance all clocks, so that no other CPU resumes the thread before this CPU has switched away from it.
     */
    for (size_t i = 0; previous && i < machine->plan->cpus.count; i++)
        machine->cpus[i].encoder->time =
            MAX(machine->cpus[i].encoder->time, cpu->encoder->time - KERNEL_TIME);
    return (!previous || has_exited || enqueue(machine, previous)) && (!next || run_slice(machine, cpu));
}

static void describe(struct machine *machine)
{
    const struct plan *plan = machine->plan;
    struct perf_etm_unit units[MAX_CPUS];
    uint64_t info[PT_INFO_WORDS];
    for (size_t i = 0; i < plan->cpus.count; i++) {
        units[i] = (struct perf_etm_unit){plan->cpus.items[i], machine->unit.source.config.etm, 1};
        units[i].config.registers[TRCTRACEIDR] = legacy_trace_id(units[i].cpu);
    }
    memcpy(info, emulated_pt_info, sizeof info);
    info[PT_INFO_PER_CPU] = true;
    info[PT_INFO_SWITCH_MODE] = plan->follows_tasks ? 2 : 3;
    perf_record_time_conversion(machine->writer, 0, 1, 0);
    bool is_arm = machine->unit.source.protocol != &pt_protocol;
    if (is_arm)
        perf_record_etm_info(machine->writer, 1, machine->unit.attr.type, false, units, plan->cpus.count);
    else
        perf_record_pt_info(machine->writer, info, "", false);
    perf_writer_describe(machine->writer, "timeshare", is_arm ? "aarch64" : "x86_64",
                         (const char *[]){"timeshare", NULL});
    buffer_add(perf_writer_feature(machine->writer, FEATURE_CPU_COUNT), (uint32_t[]){MAX_CPUS, MAX_CPUS},
               2 * sizeof(uint32_t));
}

static bool boot(struct machine *machine)
{
    struct plan *plan = machine->plan;
    struct emulated_unit *unit = &machine->unit;
    if (!unit_configure(unit, plan->threads.items->acts.items->flow->isa, plan->event, 0, machine->error))
        return false;
    unit->attr.sample_type |= PERF_SAMPLE_CPU | PERF_SAMPLE_TIME;
    unit->attr.context_switch = true;
    for (uint32_t i = 0; i < plan->cpus.count; i++) {
        if (i >= MAX_CPUS || plan->cpus.items[i] >= MAX_CPUS)
            return FAIL(machine->error, "the machine has %d CPUs", MAX_CPUS);
        machine->cpus[i] =
            (struct cpu){.number = plan->cpus.items[i], .ring = i, .encoder = unit_new_encoder(unit)};
        if (!machine->cpus[i].encoder)
            return FAIL_MEMORY(machine->error);
        machine->cpus[i].encoder->time = BOOT_TIME;
    }
    struct perf_writer_event event = {&unit->attr, unit->event, (uint64_t[]){1}, 1};
    if (!(machine->writer = perf_writer_create(plan->output, &event, 1, machine->error)))
        return false;
    describe(machine);
    plan->threads.items->must_exec = true;
    return enqueue(machine, plan->threads.items);
}

static struct cpu *earliest_cpu(struct machine *machine)
{
    struct cpu *earliest = machine->cpus;
    for (size_t i = 1; i < machine->plan->cpus.count; i++)
        if (machine->cpus[i].encoder->time < earliest->encoder->time)
            earliest = &machine->cpus[i];
    return earliest;
}

bool machine_play(struct plan *plan, struct error *error)
{
    struct machine machine = {.plan = plan, .unfinished = plan->threads.count, .error = error};
    bool ok = boot(&machine);
    while (ok && machine.unfinished)
        ok = take_turn(&machine, earliest_cpu(&machine));
    for (struct cpu *cpu = machine.cpus; cpu < machine.cpus + MAX_CPUS && cpu->encoder; cpu++) {
        if (ok) {
            announce_trace(&machine, cpu);
            save_trace(&machine, cpu);
        }
        encoder_free(cpu->encoder);
        buffer_free(&cpu->trace);
    }
    VEC_FREE(&machine.queue);
    if (!ok && machine.writer)
        perf_writer_abandon(machine.writer);
    return ok && perf_writer_finish(machine.writer, error);
}
