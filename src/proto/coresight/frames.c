#include "proto/coresight/frames.h"

#ifdef HAVE_AVX2
TARGET_AVX2 static size_t unpack_pairs_avx2(const uint8_t *frames, size_t count, uint8_t *data)
{
    const __m256i even_low_bits = _mm256_set1_epi16(1);
    const __m256i flag_of_byte = _mm256_broadcastsi128_si256(_mm_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128));
    size_t done = 0;
    for (; done + 2 <= count; done += 2) {
        __m256i pair = _mm256_loadu_si256((const void *)(frames + done * FRAME_SIZE));
        if (!_mm256_testz_si256(pair, even_low_bits))
            break;
        if (!data)
            continue;
        __m256i flags = _mm256_shuffle_epi8(pair, _mm256_set1_epi8(15)) & flag_of_byte;
        pair |= _mm256_min_epu8(flags, even_low_bits);
        _mm_storeu_si128((void *)(data + done * FRAME_DATA_SIZE), _mm256_castsi256_si128(pair));
        _mm_storeu_si128((void *)(data + (done + 1) * FRAME_DATA_SIZE), _mm256_extracti128_si256(pair, 1));
    }
    return done;
}
#endif

#ifdef HAVE_NEON
static size_t unpack_neon(const uint8_t *frames, size_t count, uint8_t *data)
{
    const uint8x16_t even_low_bits = vreinterpretq_u8_u16(vdupq_n_u16(1));
    const uint8x16_t flag_of_byte = {1, 0, 2, 0, 4, 0, 8, 0, 16, 0, 32, 0, 64, 0, 128, 0};
    size_t done = 0;
    for (; done < count; done++) {
        uint8x16_t frame = vld1q_u8(frames + done * FRAME_SIZE);
        if (vmaxvq_u8(frame & even_low_bits))
            break;
        if (data)
            vst1q_u8(data + done * FRAME_DATA_SIZE,
                     frame | vminq_u8(vdupq_laneq_u8(frame, 15) & flag_of_byte, even_low_bits));
    }
    return done;
}
#endif

/* For the first or second half of a frame, ids_in gives the bits that mark IDs, and data_in the bytes with
 * bit 0 restored. */
static uint64_t ids_in(const uint8_t *frame, size_t half)
{
    return load64(frame + 8 * half) & UINT64_C(0x0001000100010001);
}

static uint64_t data_in(const uint8_t *frame, size_t half)
{
    /* Multiplying by this spreads four flags to the even bytes. */
    const uint64_t spread = BIT(0) | BIT(15) | BIT(30) | BIT(45);
    return load64(frame + 8 * half) | ((frame[15] >> 4 * half & 15) * spread & UINT64_C(0x0001000100010001));
}

size_t frames_unpack_plain(enum simd simd, const uint8_t *frames, size_t count, uint8_t *data)
{
    size_t done = 0;
    if (simd != SIMD_PORTABLE) {
#if defined(HAVE_AVX2)
        done = unpack_pairs_avx2(frames, count, data);
#elif defined(HAVE_NEON)
        done = unpack_neon(frames, count, data);
#endif
    }
    for (; done < count; done++) {
        const uint8_t *frame = frames + done * FRAME_SIZE;
        if (ids_in(frame, 0) | ids_in(frame, 1))
            break;
        uint64_t halves[2] = {data_in(frame, 0), data_in(frame, 1)};
        if (data)
            memcpy(data + done * FRAME_DATA_SIZE, halves, sizeof halves);
    }
    return done;
}

/* A shortcut for the frame that a formatter sends every so often, which is all data except for one byte that
 * repeats the current ID. Returns false for any other frame. */
static bool unpack_repeated_id(const uint8_t *frame, uint8_t id, uint8_t *data)
{
    uint64_t ids = ids_in(frame, 0) | ids_in(frame, 1) << 1;
    if (!ids || (ids & (ids - 1)))
        return false;
    unsigned at = lowest_bit(ids) / 8 + lowest_bit(ids) % 2 * 8;
    unsigned __int128 bytes = (unsigned __int128)data_in(frame, 1) << 64 | data_in(frame, 0),
                      before = ((unsigned __int128)1 << 8 * at) - 1;
    bytes = (bytes & before) | (bytes >> 8 & ~before);
    memcpy(data, &bytes, sizeof bytes);
    return frame[at] >> 1 == id;
}

size_t frame_unpack(const uint8_t frame[FRAME_SIZE], uint8_t *id, uint8_t wanted, uint8_t data[FRAME_SIZE])
{
    if (*id == wanted && unpack_repeated_id(frame, wanted, data))
        return FRAME_DATA_SIZE - 1;
    size_t size = 0;
    for (unsigned at = 0; at < FRAME_SIZE; at += 2) {
        bool flag = frame[15] >> at / 2 & 1, changes_id = frame[at] & 1;
        uint8_t old_id = *id;
        *id = changes_id ? frame[at] >> 1 : old_id;
        data[size] = frame[at] | flag;
        size += !changes_id && old_id == wanted;
        /* With the flag set, a change of ID waits for one more byte. */
        data[size] = frame[at + 1];
        size += at + 1 < FRAME_DATA_SIZE && (flag ? old_id : *id) == wanted;
    }
    return size;
}

static void advance(struct frame_packer *packer, struct buffer *out)
{
    if (++packer->filled < FRAME_DATA_SIZE)
        return;
    buffer_add(out, packer->frame, FRAME_SIZE);
    *packer = (struct frame_packer){.id = packer->id, .frames_since_id = packer->frames_since_id + 1};
}

static void pack_byte(struct frame_packer *packer, uint8_t byte, struct buffer *out)
{
    unsigned at = packer->filled;
    packer->frame[at] = at % 2 ? byte : byte & 0xfe;
    packer->frame[15] |= at % 2 ? 0 : (byte & 1) << at / 2;
    advance(packer, out);
}

static void change_id(struct frame_packer *packer, uint8_t id, struct buffer *out)
{
    unsigned even = packer->filled & ~1U;
    if (packer->filled % 2) {
        /* An ID can stand only at an even place, so it trades places with the last byte and is delayed. */
        packer->frame[even + 1] = packer->frame[even] | (packer->frame[15] >> even / 2 & 1);
        packer->frame[15] |= 1 << even / 2;
    }
    packer->frame[even] = (uint8_t)(id << 1 | 1);
    packer->id = id;
    packer->frames_since_id = 0;
    advance(packer, out);
}

void frames_pack(struct frame_packer *packer, uint8_t id, const uint8_t *data, size_t size,
                 struct buffer *out)
{
    for (size_t i = 0; i < size; i++) {
        if (packer->id != id || packer->frames_since_id >= FRAMES_PER_ID)
            change_id(packer, id, out);
        pack_byte(packer, data[i], out);
    }
}

void frames_finish(struct frame_packer *packer, struct buffer *out)
{
    if (packer->filled)
        change_id(packer, FRAME_NULL_ID, out);
    while (packer->filled)
        pack_byte(packer, 0, out);
    packer->id = FRAME_NULL_ID;
}

void frames_add_padding(struct buffer *out)
{
    buffer_add(out, (uint8_t[FRAME_SIZE]){FRAME_NULL_ID << 1 | 1}, FRAME_SIZE);
}
