// Compresses and decompresses with bzip2.

#include "bzlib.h"
#include "driver.h"

void bz_internal_error(int code) { require(0); }

static void work(void) {
    unsigned size = PACKED_BYTES, unpacked_bytes = INPUT_BYTES;
    require(BZ2_bzBuffToBuffCompress((char*)packed, &size, (char*)input, INPUT_BYTES, 9, 0, 0) == BZ_OK);
    require(BZ2_bzBuffToBuffDecompress((char*)unpacked, &unpacked_bytes, (char*)packed, size, 0, 0) == BZ_OK);
    packed_bytes = size;
}
