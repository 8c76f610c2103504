// Compresses and decompresses with LZ4, in its fast and its thorough mode.

#include "driver.h"
#include "lz4hc.h"

static void unpack(char* block, int size) {
    require(LZ4_decompress_safe(block, (char*)unpacked, size, INPUT_BYTES) == INPUT_BYTES);
}

static void work(void) {
    char* out = (char*)packed;
    int fast = LZ4_compress_default((char*)input, out, INPUT_BYTES, PACKED_BYTES);
    unpack(out, fast);
    int thorough = LZ4_compress_HC((char*)input, out + fast, INPUT_BYTES, PACKED_BYTES - fast, 3);
    unpack(out + fast, thorough);
    packed_bytes = fast + thorough;
}
