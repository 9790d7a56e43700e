/* Beginning a stream fails only for lack of memory. */
#include "layer/codecs.h"

#include "base/memory.h"
#include "layer/bytes.h"

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

/* Twice what the programs' highest settings need. */
enum { WINDOW_BITS_MAX = 28, ZLIB_GZIP_ONLY = 16 };

static void advance(struct codec_flow *flow, size_t input_left, size_t output_left) {
    flow->input += flow->input_size - input_left;
    flow->output += flow->output_room - output_left;
    flow->input_size = input_left;
    flow->output_room = output_left;
}

static void *gzip_begin(void) {
    z_stream *z = must_new(z_stream);
    if (inflateInit2(z, ZLIB_GZIP_ONLY + MAX_WBITS) != Z_OK) abort();
    return z;
}

static bool gzip_decode(void *stream, struct codec_flow *flow, const char **why) {
    z_stream *z = stream;
    z->next_in = (Bytef *)flow->input;
    z->avail_in = (uInt)flow->input_size;
    z->next_out = flow->output;
    z->avail_out = (uInt)flow->output_room;
    int status = inflate(z, Z_NO_FLUSH);
    advance(flow, z->avail_in, z->avail_out);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) *why = z->msg ? z->msg : zError(status);
    return status == Z_STREAM_END;
}

static void gzip_end(void *stream) {
    inflateEnd(stream);
    free(stream);
}

static void *bzip2_begin(void) {
    bz_stream *z = must_new(bz_stream);
    if (BZ2_bzDecompressInit(z, 0, 0) != BZ_OK) abort();
    return z;
}

static bool bzip2_decode(void *stream, struct codec_flow *flow, const char **why) {
    bz_stream *z = stream;
    z->next_in = (char *)flow->input;
    z->avail_in = (unsigned)flow->input_size;
    z->next_out = (char *)flow->output;
    z->avail_out = (unsigned)flow->output_room;
    int status = BZ2_bzDecompress(z);
    advance(flow, z->avail_in, z->avail_out);
    if (status != BZ_OK && status != BZ_STREAM_END) *why = "its data is corrupt";
    return status == BZ_STREAM_END;
}

static void bzip2_end(void *stream) {
    BZ2_bzDecompressEnd(stream);
    free(stream);
}

static void *xz_begin(void) {
    lzma_stream *z = must_new(lzma_stream);
    if (lzma_stream_decoder(z, UINT64_C(1) << WINDOW_BITS_MAX, 0) != LZMA_OK) abort();
    return z;
}

static bool xz_decode(void *stream, struct codec_flow *flow, const char **why) {
    lzma_stream *z = stream;
    z->next_in = flow->input;
    z->avail_in = flow->input_size;
    z->next_out = flow->output;
    z->avail_out = flow->output_room;
    lzma_ret status = lzma_code(z, LZMA_RUN);
    advance(flow, z->avail_in, z->avail_out);
    if (status != LZMA_OK && status != LZMA_STREAM_END && status != LZMA_BUF_ERROR)
        *why = status == LZMA_MEMLIMIT_ERROR ? "it needs more memory than the limit" : "its data is corrupt";
    return status == LZMA_STREAM_END;
}

static void xz_end(void *stream) {
    lzma_end(stream);
    free(stream);
}

static void *zstd_begin(void) {
    ZSTD_DCtx *z = ZSTD_createDCtx();
    if (!z || ZSTD_isError(ZSTD_DCtx_setParameter(z, ZSTD_d_windowLogMax, WINDOW_BITS_MAX))) abort();
    return z;
}

static bool zstd_decode(void *stream, struct codec_flow *flow, const char **why) {
    ZSTD_inBuffer input = {flow->input, flow->input_size};
    ZSTD_outBuffer output = {flow->output, flow->output_room};
    size_t status = ZSTD_decompressStream(stream, &output, &input);
    advance(flow, input.size - input.pos, output.size - output.pos);
    if (ZSTD_isError(status)) *why = ZSTD_getErrorName(status);
    return status == 0;
}

static void zstd_end(void *stream) {
    ZSTD_freeDCtx(stream);
}

const struct codec *codec_of(const uint8_t *start, size_t size) {
    static const struct codec gzip = {"gzip", gzip_begin, gzip_decode, gzip_end},
                              bzip2 = {"bzip2", bzip2_begin, bzip2_decode, bzip2_end},
                              xz = {"xz", xz_begin, xz_decode, xz_end},
                              zstd = {"zstd", zstd_begin, zstd_decode, zstd_end};
    if (bytes_have_at(start, size, 0, "\x1f\x8b")) return &gzip;
    /* A tar archive starts with a name, which could well be BZh. */
    if (bytes_have_at(start, size, 0, "BZh") && bytes_have_at(start, size, 4, "1AY&SY")) return &bzip2;
    if (bytes_have_at(start, size, 0, "\3757zXZ")) return &xz;
    bool is_skippable_frame = bytes_have_at(start, size, 1, "\x2a\x4d\x18") && start[0] >> 4 == 5;
    return bytes_have_at(start, size, 0, "\x28\xb5\x2f\xfd") || is_skippable_frame ? &zstd : NULL;
}
