/* The plugin's hooks on translating and running code. */
#include "emulate/plugin/plugin.h"

static void on_listed_instruction(unsigned cpu, void *address)
{
    (void)cpu;
    addresses_add(attached_thread(), (uintptr_t)address);
}

/* What the hook on a block is given in place of a pointer, so that it need not read the block's description.
 */
union block_data {
    void *pointer;
    struct {
        uint16_t filter_index;
        uint16_t first_count; /* the instructions up to the first that may fault */
        uint32_t id;
    };
};

/* The slow path: at the end of a batch, after a system call or new code, and at a possible signal handler. */
static NEVER_INLINE void on_unusual_block(union block_data block)
{
    struct source_thread *thread = attached_thread();
    uint8_t flags = plugin.handler_filter[block.filter_index]
                        ? signal_send_origin(channel_block(plugin.process.channel, block.id)->address)
                        : 0;
    thread_begin_batch(thread, block.id, flags, block.first_count);
}

static void on_block(unsigned cpu, void *data)
{
    (void)cpu;
    union block_data block = {data};
    if (UNLIKELY(thread_ends_batch(&this_thread, &plugin.process) ||
                 atomic_load_explicit(&plugin.handler_filter[block.filter_index], memory_order_relaxed)))
        on_unusual_block(block);
    else
        thread_send_block(&this_thread, block.id, 0, block.first_count);
}

static void on_repeating_block(unsigned cpu, void *data)
{
    uint32_t id = (union block_data){data}.id;
    if (id != this_thread.block_id &&
        !block_is_repetition(&this_thread, channel_block(plugin.process.channel, id)))
        on_block(cpu, data);
}

/* Two cases are odd. An x86 block may list the start of one more instruction, which crosses into the next
 * page and really belongs to the next block. And a call of Arm's kernel helpers or of vsyscall is a block of
 * one instruction with no bytes. */
static const struct shared_block *describe(const struct qemu_block *translated)
{
    const struct qemu_insn *first = qemu_plugin_tb_get_insn(translated, 0);
    struct shared_block block = {.address = qemu_plugin_insn_vaddr(first),
                                 .count = MIN(qemu_plugin_tb_n_insns(translated), MAX_BLOCK_INSNS)};
    uint8_t content[MAX_BLOCK_INSNS * (1 + MAX_INSN_SIZE)];
    for (size_t i = 0; i < block.count; i++) {
        const struct qemu_insn *insn = qemu_plugin_tb_get_insn(translated, i);
        /* QEMU 7.2 counts the halfword that it peeks at near a page's end into the T32 instruction before. */
        size_t size = i + 1 < block.count
                          ? qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(translated, i + 1)) -
                                qemu_plugin_insn_vaddr(insn)
                          : qemu_plugin_insn_size(insn);
        content[i] = MIN(size, MAX_INSN_SIZE);
        block.size += content[i];
    }
    if (block.size)
        memcpy(content + block.count, guest_memory(block.address), block.size);
    return block_describe(attached_thread(), block, content);
}

static bool is_rex(uint8_t byte)
{
    return plugin.process.guest == GUEST_X86_64 && byte >> 4 == 4;
}

/* Recognises the commonest integer instructions in their forms that touch no memory, and so cannot fault. */
static bool x86_is_harmless(const uint8_t *code, size_t size)
{
    size_t at = size > 1 && is_rex(code[0]);
    bool is_escaped = at + 2 < size && code[at] == 0x0f;
    at += is_escaped;
    uint8_t opcode = code[at];
    bool on_registers = at + 1 < size && code[at + 1] >= 0xc0;
    if (is_escaped) /* NOP; CMOVcc, SETcc, IMUL, MOVZX, MOVSX */
        return opcode == 0x1f || (on_registers && (opcode >> 4 == 4 || opcode >> 4 == 9 || opcode == 0xaf ||
                                                   (opcode | 9) == 0xbf));
    if (opcode < 0x40) /* arithmetic */
        return (opcode & 7) < 4 ? on_registers : (opcode & 7) < 6;
    if (opcode >> 4 == 0xb || opcode == 0x8d) /* MOV of a constant, LEA */
        return true;
    /* MOVSXD, IMUL, arithmetic with a constant, TEST, MOV, shifts */
    return on_registers && strchr("\x63\x69\x6b\x80\x81\x83\x84\x85\x88\x89\x8a\x8b\xc0\xc1\xd1\xd3", opcode);
}

/* A false "yes" only costs time. An undefined instruction ends its block, so it gets a hook whatever this
 * says. */
static bool insn_may_fault(const uint8_t *code, size_t size)
{
    if (plugin.process.guest <= GUEST_I386)
        return !size || !x86_is_harmless(code, size);
    if (plugin.process.guest == GUEST_ARM || size < 4)
        return true; /* A32 and T32 cannot be told apart here */
    uint32_t word = load32(code);
    bool is_on_constant = bit_field(word, 28, 26) == 4, is_on_registers = bit_field(word, 27, 25) == 5;
    bool may_authenticate = word >> 21 == 0x6d6;
    return !(is_on_constant || is_on_registers) || may_authenticate;
}

/* Only a hook on each instruction can tell where a fault ended a block. Hooks are slow, so instructions that
 * cannot fault get none, and the block's own hook serves for the first that can. */
static void add_hooks(struct qemu_block *translated, const struct shared_block *block)
{
    const uint8_t *sizes = shared_block_sizes(block), *code = sizes + block->count;
    bool repeats = block->count == 1 && insn_repeats(plugin.process.guest, code, block->size);
    union block_data data = {
        .filter_index = (uint16_t)handler_filter_index(block->address), .first_count = 1, .id = block->id};
    /* The last instruction always needs a hook. Near the end of a page, that may be the last listed but
     * one. */
    size_t sure_count = block->count - (-(block->address + block->size) % CODE_PAGE_SIZE < MAX_INSN_SIZE);
    unsigned counted = 0;
    for (size_t i = 0; i < block->count; code += sizes[i++]) {
        struct qemu_insn *insn = qemu_plugin_tb_get_insn(translated, i);
        if (i + 1 >= sure_count || insn_may_fault(code, sizes[i])) {
            if (counted)
                counter_advance(insn, counted, (unsigned)i + 1);
            else
                data.first_count = (uint16_t)(i + 1);
            counted = (unsigned)i + 1;
        }
        if (plugin.process.channel->launch.address_folder[0])
            qemu_plugin_register_vcpu_insn_exec_cb(insn, on_listed_instruction, QEMU_READS_NO_REGISTERS,
                                                   as_data(qemu_plugin_insn_vaddr(insn)));
    }
    qemu_plugin_register_vcpu_tb_exec_cb(translated, repeats ? on_repeating_block : on_block,
                                         QEMU_READS_REGISTERS, data.pointer);
}

void block_translated(struct qemu_block *translated)
{
    const struct qemu_insn *first = qemu_plugin_tb_get_insn(translated, 0);
    if (qemu_plugin_insn_size(first) && qemu_plugin_insn_haddr(first))
        plugin.process.guest_base = (uintptr_t)qemu_plugin_insn_haddr(first) - qemu_plugin_insn_vaddr(first);
    exec_restore_ignored_signals();
    if (plugin.is_traced)
        add_hooks(translated, describe(translated));
}
