// What the drivers share: their input, the hash of their output, and the export `run`.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_BYTES = 192 << 10, INPUT_BYTES = 256 << 10, PACKED_BYTES = 2 * INPUT_BYTES };

static uint8_t input[INPUT_BYTES], packed[PACKED_BYTES], unpacked[INPUT_BYTES];
static size_t packed_bytes;

// Does the program's work once, and leaves its output in `packed`.
static void work(void);

static void require(int holds) {
    if (!holds) __builtin_trap();
}

static uint32_t next_random(uint32_t* state) {
    *state = *state * 1664525 + 1013904223;
    return *state >> 8;
}

// Words from a vocabulary in which a few are common, then slowly changing 32-bit samples.
static void make_input(void) {
    uint32_t state = 1, sample = 0;
    for (size_t at = 0; at < TEXT_BYTES;) {
        uint32_t rarity = next_random(&state) % 12;
        uint32_t word = next_random(&state) % (2u << rarity);
        for (uint32_t left = 2 + word % 8; left > 0; left--) {
            input[at++] = "eeettaaooiinnsshrdlcumwfgypbvkjx"[next_random(&word) >> 19];
        }
        input[at++] = next_random(&state) % 11 ? ' ' : '\n';
    }
    for (size_t at = TEXT_BYTES; at < INPUT_BYTES; at += 4) {
        sample += next_random(&state) % 3;
        memcpy(input + at, &sample, 4);
    }
}

__attribute__((export_name("run"))) uint64_t run(uint32_t times) {
    if (!input[0]) make_input();
    packed_bytes = 0;
    while (times--) work();
    // Eight bytes at a time, so that this is small beside the work.
    uint64_t hash = packed_bytes;
    for (size_t at = 0; at < packed_bytes; at += 8) {
        uint64_t word;
        memcpy(&word, packed + at, 8);
        hash = (hash << 5 | hash >> 59) * 31 + word;
    }
    return hash;
}
