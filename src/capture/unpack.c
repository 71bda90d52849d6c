#include "capture/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

enum { STEP_SIZE = 1 << 17, GZIP_WINDOW = 16 + MAX_WBITS, ZSTD_LONGEST_WINDOW = 31, WRITER_WAIT_MS = 2000 };

struct unpacker {
    ZSTD_DCtx *zstd; /* NULL for gzip */
    z_stream gzip;
    bool is_whole; /* it is between members or frames */
};

enum packing packing_of(const uint8_t start[PACKING_MAGIC_SIZE])
{
    uint32_t magic = load32(start);
    if (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        return PACKING_ZSTD;
    return (magic & 0xe0ffffff) == 0x088b1f ? PACKING_GZIP : PACKING_NONE;
}

struct unpacker *unpacker_new(enum packing packing, struct error *error)
{
    struct unpacker *unpacker = calloc(1, sizeof *unpacker);
    if (unpacker && packing == PACKING_GZIP && inflateInit2(&unpacker->gzip, GZIP_WINDOW) == Z_OK)
        return unpacker;
    if (unpacker && packing == PACKING_ZSTD && (unpacker->zstd = ZSTD_createDCtx())) {
        ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax, ZSTD_LONGEST_WINDOW);
        return unpacker;
    }
    free(unpacker);
    error_set(error, "out of memory");
    return NULL;
}

void unpacker_free(struct unpacker *unpacker)
{
    if (unpacker && unpacker->zstd)
        ZSTD_freeDCtx(unpacker->zstd);
    else if (unpacker)
        inflateEnd(&unpacker->gzip);
    free(unpacker);
}

static bool step_zstd(struct unpacker *unpacker, struct cursor *in, struct buffer *out, struct error *error)
{
    ZSTD_inBuffer from = {in->at, cursor_left(in), 0};
    ZSTD_outBuffer to = {out->bytes + out->size, STEP_SIZE, 0};
    size_t result = ZSTD_decompressStream(unpacker->zstd, &to, &from);
    cursor_take(in, from.pos);
    out->size += to.pos;
    if (from.pos || to.pos)
        unpacker->is_whole = result == 0;
    return !ZSTD_isError(result) || FAIL(error, "%s", ZSTD_getErrorName(result));
}

static bool step_gzip(struct unpacker *unpacker, struct cursor *in, struct buffer *out, struct error *error)
{
    z_stream *stream = &unpacker->gzip;
    stream->next_in = in->at;
    stream->avail_in = (uInt)MIN(cursor_left(in), STEP_SIZE);
    stream->next_out = out->bytes + out->size;
    stream->avail_out = STEP_SIZE;
    int result = inflate(stream, Z_NO_FLUSH);
    cursor_take(in, (size_t)(stream->next_in - in->at));
    out->size += STEP_SIZE - stream->avail_out;
    if (result != Z_BUF_ERROR)
        unpacker->is_whole = result == Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(stream);
    return result >= 0 || result == Z_BUF_ERROR ||
           FAIL(error, "%s", stream->msg ? stream->msg : zError(result));
}

bool unpacker_step(struct unpacker *unpacker, struct cursor *in, struct buffer *out, struct error *error)
{
    if (!buffer_room(out, STEP_SIZE))
        return FAIL_MEMORY(error);
    return (unpacker->zstd ? step_zstd : step_gzip)(unpacker, in, out, error);
}

/* Leaves a message in `damage` if the data is at fault. */
static bool unpack_chunk(struct unpacker *unpacker, struct cursor in, struct file *to, struct error *damage,
                         struct error *error)
{
    AUTO(buffer_free) struct buffer out = {0};
    for (bool goes_on = true; goes_on; out.size = 0) {
        goes_on = unpacker_step(unpacker, &in, &out, damage) && (out.size || cursor_left(&in));
        if (!file_append(to, out.bytes, out.size, error))
            return false;
    }
    return true;
}

bool unpack_range(struct capture *capture, enum packing packing, const struct file *file, uint64_t offset,
                  uint64_t size, struct file *to, struct error *error)
{
    AUTO(buffer_free) struct buffer chunk = {0};
    struct unpacker *unpacker = unpacker_new(packing, error);
    struct error damage = {0};
    bool ok = unpacker != NULL;
    for (uint64_t done = 0; ok && !damage.message[0] && done < size; done += STEP_SIZE) {
        chunk.size = 0;
        ok = file_read_into(file, offset + done, MIN(size - done, STEP_SIZE), &chunk, error) &&
             unpack_chunk(unpacker, cursor_over(chunk.bytes, chunk.size), to, &damage, error);
    }
    if (ok && (damage.message[0] || !unpacker->is_whole)) {
        capture_warn(capture, "the compressed data is %s%s; what could be unpacked is used",
                     damage.message[0] ? "damaged: " : "cut short", damage.message);
        capture->is_incomplete = true;
    }
    unpacker_free(unpacker);
    return ok;
}

static struct file *spool(struct capture *capture, int descriptor, struct error *error)
{
    struct file *file = capture_adopt_file(capture, file_temporary(capture->path, error), error);
    AUTO_FREE uint8_t *bytes = file ? malloc(STEP_SIZE) : NULL;
    bool ok = file && (bytes || FAIL_MEMORY(error));
    for (ssize_t count; ok && (count = read(descriptor, bytes, STEP_SIZE));) {
        if (count > 0)
            ok = file_append(file, bytes, (size_t)count, error);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, -1);
        else
            ok = errno == EINTR || FAIL_ERRNO(error, "%s", capture->path);
    }
    return ok ? file : NULL;
}

/* A pipe that no writer opens reads as empty. */
static struct file *spool_named_pipe(struct capture *capture, const char *path, struct error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        error_set_errno(error, "%s", path);
        return NULL;
    }
    poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, WRITER_WAIT_MS);
    struct file *file = spool(capture, descriptor, error);
    close(descriptor);
    return file;
}

static struct file *open_input(struct capture *capture, const char *path, struct error *error)
{
    struct stat status;
    if (strcmp(path, "-") != 0)
        return stat(path, &status) == 0 && S_ISFIFO(status.st_mode)
                   ? spool_named_pipe(capture, path, error)
                   : capture_adopt_file(capture, file_open(path, error), error);
    if (!isatty(STDIN_FILENO))
        return spool(capture, STDIN_FILENO, error);
    error_set(error, "standard input is a terminal, not a capture");
    return NULL;
}

const struct file *unpack_input(struct capture *capture, const char *path, struct error *error)
{
    return unpack_file(capture, open_input(capture, path, error), error);
}

const struct file *unpack_file(struct capture *capture, const struct file *file, struct error *error)
{
    uint8_t start[PACKING_MAGIC_SIZE] = {0};
    if (!file || !file_read(file, 0, start, MIN(sizeof start, file->size), error))
        return NULL;
    if (packing_of(start) == PACKING_NONE)
        return file;
    struct file *plain = capture_adopt_file(capture, file_temporary(file->path, error), error);
    if (!plain || !unpack_range(capture, packing_of(start), file, 0, file->size, plain, error))
        return NULL;
    if (plain->size || !capture->warnings.count)
        return plain;
    error_set(error, "%s: nothing of it can be unpacked: it is damaged or cut short", capture->path);
    return NULL;
}
