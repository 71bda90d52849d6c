/* Turns the lines of QEMU's log into messages. These matter:
 *
 *     IN: main                                                   a block is translated
 *     0x00401000:  48 89 e7   movq %rsp, %rdi                    one of its instructions
 *     OBJD-T: 4889e7                                             or its bytes, if QEMU has no disassembler
 *     Trace 0: 0x7f00000100 [0000/00401000/1040c0b3/0200] main   a CPU is about to run a block
 *     Stopped execution of TB chain before 0x7f00000100 [...]    but did not after all
 *     user_handle_signal env=0x5614a8d82b40 signal 10            a thread takes a signal
 *
 * A Trace line has the address of the host's code, which identifies the translation. In the brackets are the
 * target's flags, the guest's address, more flags, and the flags of the translator. */
#include "capture/endings.h"
#include "emulate/log/log.h"

#include <ctype.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A value in the map of blocks has the block's id in its low half. */
enum { ENDS_IN_SYSTEM_CALL = 32, REPEATS = 33 };

struct trace_line {
    uint64_t host_code, target_flags, address, translator_flags;
};

static const char *after(const char *start, const char *line)
{
    return strncmp(line, start, strlen(start)) == 0 ? line + strlen(start) : NULL;
}

/* Reads hex digits, and skips `gap` more characters if the line has them. */
static uint64_t take_hex(const char **text, size_t gap)
{
    uint64_t value = 0;
    for (; isxdigit((unsigned char)**text); ++*text)
        value = value << 4 | (unsigned)((**text & 15) + (**text >> 6) * 9);
    for (; gap && **text; gap--)
        ++*text;
    return value;
}

static uint64_t *value_at(struct map *map, uint64_t key)
{
    uint64_t *value = map_at(map, key);
    require_memory(value);
    return value;
}

/* Counts the bytes in groups of hex digits with one space between them. The mnemonic comes after more. */
static size_t count_bytes(const char *text)
{
    size_t digits = 0;
    for (size_t length;
         (length = strspn(text, "0123456789abcdef")) && (!text[length] || text[length] == ' ');) {
        digits += length;
        text += length + (text[length] == ' ');
    }
    return digits / 2;
}

static void extend_listed_block(struct logged_process *process, uint64_t address, const char *bytes)
{
    bool is_first = process->listed.start == UINT64_MAX;
    process->listed.start = is_first ? address : process->listed.start;
    process->listed.end = address + count_bytes(bytes + strspn(bytes, ": "));
    *value_at(&process->sizes, process->listed.start) = process->listed.end - process->listed.start;
    uint64_t *is_new = value_at(&process->new_addresses, process->listed.start);
    process->new_count += !*is_new;
    *is_new = true;
}

static enum isa isa_of(enum guest guest, const struct trace_line *line)
{
    enum { THUMB_FLAG = 23 };
    return guest == GUEST_ARM && (line->target_flags & BIT(THUMB_FLAG)) ? ISA_T32
                                                                        : guest_architecture(guest)->isa;
}

/* QEMU's disassembler may be missing or wrong, so the instructions are told apart by ours. A call of Arm's
 * kernel helpers or of vsyscall is a block of one instruction with no bytes. */
static uint64_t describe(struct logged_thread *thread, const struct trace_line *line)
{
    enum { ARM_HELPERS = 0xffff0000, MAX_SIZE = MAX_BLOCK_INSNS * MAX_INSN_SIZE };
    struct logged_process *process = thread->process;
    enum guest guest = process->source.guest;
    uint8_t code[MAX_SIZE], content[MAX_BLOCK_INSNS + MAX_SIZE] = {0};
    size_t size = MIN(map_get(&process->sizes, line->address), MAX_SIZE);
    if ((guest == GUEST_ARM && line->address >= ARM_HELPERS) ||
        !process_read(process, LOG_GUEST_BASE + line->address, code, size))
        size = 0;
    struct shared_block block = {.address = line->address, .count = !size};
    struct insn insn = {0};
    for (; block.size < size && block.count < MAX_BLOCK_INSNS; block.size += insn.size) {
        size_t left = MIN(size - block.size, MAX_INSN_SIZE);
        if (insn_decode(isa_of(guest, line), block.address + block.size, code + block.size, left, &insn) !=
            INSN_OK)
            insn = (struct insn){.size = (uint8_t)left};
        content[block.count++] = insn.size;
    }
    memcpy(content + block.count, code, block.size);
    return block_describe(&thread->source, block, content)->id |
           (uint64_t)(insn.kind == INSN_SYSTEM_CALL) << ENDS_IN_SYSTEM_CALL |
           (uint64_t)(block.count == 1 && insn_repeats(guest, code, block.size)) << REPEATS;
}

/* QEMU uses the host's addresses again once it has discarded its translations. */
static uint64_t find_block(struct logged_thread *thread, const struct trace_line *line)
{
    struct logged_process *process = thread->process;
    uint64_t *known = value_at(&process->blocks, line->host_code);
    bool is_new = process->new_count && map_get(&process->new_addresses, line->address);
    if (is_new) {
        *value_at(&process->new_addresses, line->address) = false;
        process->new_count--;
    }
    if (is_new || !*known)
        *known = describe(thread, line);
    return *known;
}

/* Returns the number of the running block's instruction at an address, counted from 1, or 0. */
static unsigned instruction_at(const struct source_thread *thread, uint64_t address)
{
    const struct shared_block *block = channel_block(thread->process->channel, thread->block_id);
    uint64_t at = block->address;
    for (unsigned i = 0; thread->block_id && i < block->count; at += shared_block_sizes(block)[i++])
        if (at == address)
            return i + 1;
    return 0;
}

static bool ends_with_repeat(const struct source_thread *thread, unsigned number)
{
    const struct shared_block *block = channel_block(thread->process->channel, thread->block_id);
    const uint8_t *sizes = shared_block_sizes(block), *end = sizes + block->count + block->size;
    return number == block->count && insn_repeats(block->guest, end - sizes[number - 1], sizes[number - 1]);
}

/* The log does not say which thread did not run a block. It is one that goes on at that block's start. */
static bool take_stop(struct logged_thread *thread)
{
    struct logged_process *process = thread->process;
    if (!process->stop_count || !map_get(&process->stops, thread->host_code))
        return false;
    --*value_at(&process->stops, thread->host_code);
    process->stop_count--;
    return true;
}

/* Ends the running block, after which the thread went on, or was interrupted, at an address. Returns whether
 * the instruction there is one of the block's that did not complete. */
static bool end_block(struct logged_thread *thread, uint64_t address, bool may_be_aborted)
{
    struct source_thread *source = &thread->source;
    struct channel *channel = source->process->channel;
    const struct shared_block *block = channel_block(channel, source->block_id);
    if (!source->block_id)
        return false;
    bool may_be_inside = may_be_aborted || thread->has_signal || thread->process->stop_count;
    unsigned number = may_be_inside ? instruction_at(source, address) : 0;
    bool is_repeating = number && ends_with_repeat(source, number);
    bool is_stopped = (number == 1 || is_repeating) && take_stop(thread) && !is_repeating;
    bool is_aborted = number && (may_be_aborted || is_stopped || is_repeating);
    if (is_aborted)
        source->ring->position.started = number;
    uint64_t at = block->address;
    for (unsigned i = 0;
         channel->launch.address_folder[0] && !is_stopped && i < source->ring->position.started;
         at += shared_block_sizes(block)[i++])
        addresses_add(source, at);
    return is_aborted;
}

/* A block of just one instruction is how QEMU runs one again, as it does if it is atomic or changes its own
 * page. */
static uint8_t end_block_before(struct logged_thread *thread, const struct trace_line *line)
{
    enum { INSTRUCTION_LIMIT_MASK = 0x1ff };
    if (!thread->has_signal)
        return end_block(thread, line->address, (line->translator_flags & INSTRUCTION_LIMIT_MASK) == 1)
                   ? BLOCK_AFTER_ABORT
                   : 0;
    uint8_t flags = thread->has_fault ? BLOCK_HANDLES_FAULT : BLOCK_HANDLES_SIGNAL;
    if (end_block(thread, thread->signal_address, thread->has_fault))
        return flags | BLOCK_AFTER_ABORT;
    thread_send(&thread->source, MESSAGE_INTERRUPTED, &thread->signal_address, sizeof thread->signal_address);
    return flags;
}

static void run_block(struct logged_thread *thread, const struct trace_line *line)
{
    struct source_thread *source = &thread->source;
    uint64_t found = find_block(thread, line);
    const struct shared_block *block = channel_block(source->process->channel, (uint32_t)found);
    thread->respite.blocks_run++;
    /* A signal that is ignored changes nothing. */
    thread->has_signal &= thread->has_fault || thread->signal_address != line->address;
    if ((found & BIT(REPEATS)) && !thread->has_signal && block_is_repetition(source, block)) {
        take_stop(thread);
        thread->host_code = line->host_code;
        return;
    }
    uint8_t flags = end_block_before(thread, line);
    thread->host_code = line->host_code;
    thread->has_signal = thread->has_fault = false;
    if (thread_ends_batch(source, source->process))
        thread_begin_batch(source, (uint32_t)found, flags, block->count);
    else
        thread_send_block(source, (uint32_t)found, flags, block->count);
    if (found & BIT(ENDS_IN_SYSTEM_CALL)) {
        thread_read_clock(source);
        source->batch_left = 0;
    }
}

void log_end_thread(struct logged_thread *thread)
{
    if (thread->source.process)
        end_block(thread, thread->has_signal ? thread->signal_address : UINT64_MAX, thread->has_fault);
}

static void read_trace_line(struct logged_process *process, const char *text)
{
    size_t cpu = 0;
    for (; isdigit((unsigned char)*text); text++)
        cpu = cpu * 10 + (size_t)(*text - '0');
    if (!(text = after(": 0x", text)) || cpu >= process->cpus.count || !process->cpus.items[cpu])
        return;
    struct trace_line line = {.host_code = take_hex(&text, strlen(" ["))};
    line.target_flags = take_hex(&text, 1);
    line.address = take_hex(&text, 1);
    take_hex(&text, 1);
    line.translator_flags = take_hex(&text, 1);
    run_block(process->cpus.items[cpu], &line);
}

static void read_line(struct logged_process *process, const char *line)
{
    const char *rest;
    if ((rest = after("Trace ", line))) {
        read_trace_line(process, rest);
    } else if (after("IN:", line)) {
        process->listed.start = UINT64_MAX;
    } else if ((rest = after("0x", line))) {
        uint64_t address = take_hex(&rest, 0);
        extend_listed_block(process, address, rest);
    } else if ((rest = after("OBJD-T", line))) {
        extend_listed_block(process, process->listed.end, rest);
    } else if ((rest = after("Stopped execution of TB chain before 0x", line))) {
        ++*value_at(&process->stops, take_hex(&rest, 0));
        process->stop_count++;
    }
}

void log_take(struct logged_process *process, char *text, size_t size)
{
    struct buffer *partial = &process->partial_line;
    for (char *end; (end = memchr(text, '\n', size)); size -= (size_t)(end + 1 - text), text = end + 1) {
        *end = 0;
        if (partial->size)
            buffer_add_text(partial, text);
        read_line(process, partial->size ? buffer_text(partial) : text);
        partial->size = 0;
    }
    buffer_add(partial, text, size);
}

/* The kernel never joins what two processes wrote in one message. */
bool log_read(struct log_reader *reader)
{
    int waiting = 0;
    ioctl(reader->socket, FIONREAD, &waiting);
    for (ssize_t left = waiting, size; left > 0; left -= size) {
        char text[1 << 16];
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
        struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text},
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = sizeof control};
        if ((size = recvmsg(reader->socket, &message, MSG_DONTWAIT)) <= 0 || !CMSG_FIRSTHDR(&message))
            break;
        struct ucred sender;
        memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof sender);
        const struct logged_thread *first = reader_thread(reader, sender.pid);
        if (first && !reader->channel->is_closed)
            log_take(first->process, text, (size_t)size);
    }
    return waiting > 0;
}

/* In QEMU's state of a CPU, the program counter follows the general registers. x86-64 has 16 or 32 of those,
 * depending on the version. The flags come next, and some of their bits are always set. */
static uint64_t read_program_counter(const struct logged_process *process, uint64_t state)
{
    enum { X86_FIXED_FLAGS = 0x202, ARM_PC = 15, AARCH64_PC = 16 / 2 + 32 };
    uint64_t wide[AARCH64_PC + 1] = {0};
    uint32_t narrow[ARM_PC + 1];
    process_read(process, state, wide, sizeof wide);
    memcpy(narrow, wide, sizeof narrow);
    switch (process->source.guest) {
    case GUEST_X86_64: return wide[(wide[17] & X86_FIXED_FLAGS) == X86_FIXED_FLAGS ? 16 : 32];
    case GUEST_I386: return narrow[8];
    case GUEST_AARCH64: return wide[AARCH64_PC];
    default: return narrow[ARM_PC];
    }
}

static void note_signal(struct logged_thread *thread, const char *text)
{
    uint64_t state = take_hex(&text, strlen(" signal "));
    thread->last_signal = (int)strtol(text, NULL, 10);
    if (thread->last_signal == SIGABRT) {
        thread->process->guest_has_aborted = true;
        process_note_abort(thread->process);
    }
    if (thread->has_signal)
        return;
    thread->has_signal = true;
    thread->has_fault = signal_is_fault(thread->last_signal);
    thread->signal_address = read_program_counter(thread->process, state);
}

static void give_cpu(struct logged_thread *thread, size_t cpu)
{
    struct logged_process *process = thread->process;
    require_memory(VEC_EXTEND_TO(&process->cpus, cpu + 1));
    process->cpus.items[cpu] = thread;
    thread->has_cpu = true;
    if (!thread->source.process)
        thread_attach(&thread->source, &process->source, thread->tid);
}

bool log_inspect_write(struct logged_thread *thread, uint64_t text_at, uint64_t size)
{
    char text[80] = "";
    process_read(thread->process, text_at, text, MIN(size, sizeof text - 1));
    const char *signal = after("user_handle_signal env=0x", text), *cpu = after("Trace ", text);
    if (signal)
        note_signal(thread, signal);
    if (cpu && !thread->has_cpu)
        give_cpu(thread, strtoul(cpu, NULL, 10));
    return signal || !thread->has_cpu;
}
