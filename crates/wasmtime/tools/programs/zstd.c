// Compresses and decompresses with Zstandard, at three levels that use different match finders.

#include "driver.h"
#include "zstd.h"

static void work(void) {
    static const int levels[] = {1, 3, 7};
    packed_bytes = 0;
    for (int i = 0; i < 3; i++) {
        uint8_t* frame = packed + packed_bytes;
        size_t size = ZSTD_compress(frame, PACKED_BYTES - packed_bytes, input, INPUT_BYTES, levels[i]);
        require(!ZSTD_isError(size));
        require(ZSTD_decompress(unpacked, INPUT_BYTES, frame, size) == INPUT_BYTES);
        packed_bytes += size;
    }
}
