#include "analysis/annotation.h"

#include "base/sort.h"

static int by_key(const void *left, const void *right)
{
    const struct counted_insn *a = left, *b = right;
    return a->key != b->key ? COMPARE(a->key, b->key) : COMPARE(a->isa, b->isa);
}

static bool add_block(counted_insns *ran, struct functions *functions, uint32_t function,
                      const struct block_count *block)
{
    unsigned shift = isa_alignment_shift(block->isa);
    for (uint64_t starts = block->starts; starts; starts &= starts - 1) {
        uint64_t later = starts & (starts - 1);
        unsigned start = lowest_bit(starts) << shift, end = later ? lowest_bit(later) << shift : block->size;
        struct counted_insn insn = {block->start + start, (uint64_t)block->count, 0, (uint8_t)(end - start),
                                    block->isa};
        if (functions_at(functions, insn.key) == function && !VEC_PUSH(ran, insn))
            return false;
    }
    return true;
}

/* Adds the instructions that lie whole between two keys, as far as they can be decoded. */
static bool add_unrun(counted_insns *insns, const struct binary *binary, uint64_t key, uint64_t end,
                      uint8_t isa)
{
    for (struct insn insn; key < end && code_key_offset(key) < binary->size; key += insn.size) {
        uint64_t offset = code_key_offset(key);
        if (insn_decode(isa, offset, binary->bytes + offset, MIN(end - key, binary->size - offset), &insn) !=
            INSN_OK)
            break;
        if (!VEC_PUSH(insns, (struct counted_insn){key, 0, 0, insn.size, isa}))
            return false;
    }
    return true;
}

static uint64_t taken_at(const struct counts *counts, uint64_t key)
{
    uint64_t taken = 0;
    for (size_t i = VEC_COUNT_UP_TO(&counts->edges, from, key); i-- && counts->edges.items[i].from == key;)
        taken += (uint64_t)counts->edges.items[i].count;
    return taken;
}

static bool merge(counted_insns *insns, const counted_insns *ran, struct functions *functions,
                  const struct binary *binary, const struct counts *counts)
{
    uint64_t done = 0;
    VEC_EACH (insn, ran) {
        struct function_range range = functions_range_at(functions, insn->key);
        if (insn > ran->items && insn[-1].key == insn->key) {
            VEC_LAST(insns)->count += insn->count;
        } else if (add_unrun(insns, binary, MAX(done, range.start), insn->key, insn->isa) &&
                   VEC_PUSH(insns, *insn)) {
            VEC_LAST(insns)->taken = taken_at(counts, insn->key);
        } else {
            return false;
        }
        done = insn->key + insn->size;
        bool ends_range = insn == VEC_LAST(ran) || insn[1].key >= range.end;
        if (ends_range && !add_unrun(insns, binary, done, range.end, insn->isa))
            return false;
    }
    return true;
}

bool annotate_function(counted_insns *insns, struct functions *functions, uint32_t function,
                       const struct counts *counts)
{
    const struct image *image = functions_get(functions, function)->image;
    counted_insns ran = {0};
    bool ok = true;
    VEC_EACH (block, &counts->blocks)
        ok = ok && (code_key_image(block->start) != image->id || add_block(&ran, functions, function, block));
    sort_by_leading_key(ran.items, ran.count, sizeof *ran.items, by_key);
    ok = ok && merge(insns, &ran, functions, image->binary, counts);
    VEC_FREE(&ran);
    return ok && !functions->failed;
}
