// Compresses and decompresses with zlib, and compares CRCs.

#include "driver.h"
#include "zlib.h"

static void work(void) {
    uLongf size = PACKED_BYTES, unpacked_bytes = INPUT_BYTES;
    require(compress2(packed, &size, input, INPUT_BYTES, 6) == Z_OK);
    require(uncompress(unpacked, &unpacked_bytes, packed, size) == Z_OK);
    require(crc32(0, unpacked, unpacked_bytes) == crc32(0, input, INPUT_BYTES));
    packed_bytes = size;
}
