// What the files of the group `loops` share: their input, the hash of their output, and JOB.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL __attribute__((noinline))

// Random, and as long as the job asks.
static double *d[3];   // 0.5 to 1.5
static float *f[5];    // -1 to 1
static int32_t *w[3];  // 0 to 999
static uint8_t *u[3];

// `n + zero` is a size that the compiler cannot see.
static volatile int zero;

// More random outcomes than a branch predictor learns.
#define MANY (250007 + zero)

#define EACH(count, ...) for (int i = 0, end = count; i < end; i++) __VA_ARGS__

static uint32_t state = 1;
static uint32_t noise(void) { return (state = state * 1664525 + 1013904223) >> 8; }

static struct { void *start; size_t bytes; } outputs[4];
static int output_count;

// Makes an array part of the job's hash, as `d`, `f`, `w` and `u` are.
static void output(void *start, size_t bytes) {
  outputs[output_count].start = start, outputs[output_count++].bytes = bytes;
}

// One `memory.copy`, which is faster than the library's loop and takes as long with the pass as without.
static __attribute__((noinline, target("bulk-memory"))) void copy(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
}

// An instance runs one job, so `n` is the same in every call.
static __attribute__((noinline)) void fill(int n) {
  static char *arrays, *saved;
  // Each array starts 16 bytes further into a page than the one before, as from `malloc`.
  size_t unit = (n + 4095) & -4096, bytes = (3 * 8 + 5 * 4 + 3 * 4 + 3) * unit + 4096;
  if (!arrays) {
    char *next = arrays = aligned_alloc(4096, 2 * bytes);
    if (!arrays) __builtin_trap();
    saved = arrays + bytes;
    memset(arrays, 0, bytes);
#define ARRAY(a, value) { a = (void *)next, next += unit * sizeof *a + 16; EACH(n, a[i] = value); }
    for (int k = 0; k < 5; k++) ARRAY(f[k], noise() % 2001 / 1000.f - 1)
    for (int k = 0; k < 3; k++) ARRAY(d[k], noise() % 1000 / 1000. + .5)
    for (int k = 0; k < 3; k++) ARRAY(w[k], noise() % 1000)
    for (int k = 0; k < 3; k++) ARRAY(u[k], noise() >> 16)
    copy(saved, arrays, bytes);
  }
  copy(arrays, saved, bytes);
  state = 1, output_count = 0;
  output(arrays, bytes);
}

static __attribute__((noinline)) uint64_t checksum(void) {
  uint64_t hash = 0, word;
  for (int k = 0; k < output_count; k++)
    for (size_t at = 0; at + 8 <= outputs[k].bytes; at += 8) {
      memcpy(&word, (char *)outputs[k].start + at, 8);
      hash = (hash << 5 | hash >> 59) * 31 + word;
    }
  return hash;
}

// As `Step` in src/bench/measure.rs.
enum { PREPARE, WORK, HASH };

#define PASTE(a, b) a##b
#define JOB_AT(line) PASTE(job_, line)

// One row of the benchmark. `name` is the kernel's function, or that and a label after a dot.
// Only the `repeats` calls are timed, and `r` counts them. A JOB has to start its line.
#define JOB(name, elements, repeats, setup, ...)                                         \
  __attribute__((export_name("job " #name))) uint64_t JOB_AT(__LINE__)(uint32_t which) { \
    if (which == HASH) return checksum();                                                \
    if (which == PREPARE) { fill(elements); setup; }                                     \
    else for (int r = 0; r < repeats + zero; r++) { __VA_ARGS__; }                       \
    return 0;                                                                            \
  }
