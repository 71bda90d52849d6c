/* Several CoreSight sources can share one buffer. A formatter interleaves their bytes in frames of 16 bytes,
 * and marks each change of source with that source's 7-bit trace ID.
 *
 * An odd byte of a frame is always data. An even byte with bit 0 set is a new ID. Otherwise it is data too,
 * and its real bit 0 is one of eight flags in the frame's last byte. After a new ID, that flag instead says
 * whether the next byte still belongs to the old source. */
#pragma once

#include "base/buffer.h"
#include "base/simd.h"

enum {
    FRAME_SIZE = 16,
    FRAME_DATA_SIZE = 15,
    FRAME_NULL_ID = 0,
    FRAME_SYNC = 0x7fffffff,
    FRAME_HALF_SYNC = 0x7fff,
};

/* The fast path. Unpacks frames into 15 bytes each until one changes the ID, and returns how many it took. If
 * `data` is NULL it only counts them. It may write one byte past the data. */
size_t frames_unpack_plain(enum simd simd, const uint8_t *frames, size_t count, uint8_t *data);

/* Unpacks the bytes of one frame that belong to the source `wanted`, and returns how many there are. `id`
 * tracks the current source from frame to frame. */
size_t frame_unpack(const uint8_t frame[FRAME_SIZE], uint8_t *id, uint8_t wanted, uint8_t data[FRAME_SIZE]);

/* Linux's CoreSight drivers write a frame of sync words where trace was lost. */
static inline bool frame_is_barrier(const uint8_t frame[FRAME_SIZE])
{
    const uint64_t syncs = (uint64_t)FRAME_SYNC << 32 | FRAME_SYNC;
    return load64(frame) == syncs && load64(frame + 8) == syncs;
}

/* As real formatters do, the packer repeats the ID, so that a reader can begin anywhere. */
enum { FRAMES_PER_ID = 10 };

/* Packs bytes of any number of sources into frames. A zeroed packer is ready. */
struct frame_packer {
    uint8_t frame[FRAME_SIZE];
    uint8_t filled, id, frames_since_id;
};

void frames_pack(struct frame_packer *packer, uint8_t id, const uint8_t *data, size_t size,
                 struct buffer *out);

/* Pads the last frame. */
void frames_finish(struct frame_packer *packer, struct buffer *out);

/* Adds an empty frame. With timestamps, perf stops once its decoder has consumed a buffer's last frame,
 * before it has used that frame's packets. */
void frames_add_padding(struct buffer *out);
