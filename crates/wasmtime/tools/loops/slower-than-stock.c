// Loops that are easily made slower by a transform that looks profitable.
#include "jobs.h"

static char buf[1 << 20] __attribute__((aligned(64)));
#define F(name) __attribute__((noinline)) void name(void *A, void *B, int n, int m)
// A costly arm, which zeros never take.
F(rare_sqrt) { double *a = A, *b = B; for (int i = 0; i < n; i++) { double x = b[i]; a[i] = x > 1 ? x / __builtin_sqrt(x) : x; } }
F(rare_long) { double *a = A, *b = B; for (int i = 0; i < n; i++) { double x = b[i]; if (x > 1e300) x = __builtin_sqrt(1 / x) / (x + 3) / __builtin_sqrt(x - 1) / (x + 7); a[i] = x; } }
F(rare_poly) { float *a = A, *b = B; for (int i = 0; i < n; i++) { float x = b[i], y = x; if (x > 5) { y = 1; _Pragma("unroll") for (int k = 0; k < 24; k++) y = y * x + k; } a[i] = y; } }
// A dependence just longer than a vector.
F(dist3_f64) { double *a = A; for (int i = 0; i < n; i++) a[i] = a[i - 3] + 1; }
F(dist5_i32) { int *a = A; for (int i = 0; i < n; i++) a[i] = a[i - 5] + 1; }
F(dist5_run) { int *a = A, *b = a - m - 1; for (int i = 0; i < n; i++) a[i] = b[i] + 1; }
F(lagged_fib) { unsigned *a = A; for (int i = 0; i < n; i++) a[i] = a[i - 7] + a[i - 10]; }
F(sha1_sched) { unsigned *a = A; for (int i = 0; i < n; i++) { unsigned x = a[i - 6] ^ a[i - 16] ^ a[i - 28] ^ a[i - 32]; a[i] = x << 2 | x >> 30; } }
// An inner loop that ends at once, or after one element.
F(sorted_insert) { int *a = A; for (int i = 1; i < n; i++) { int v = a[i], j = i; while (j > 0 && a[j - 1] > v) { a[j] = a[j - 1]; j--; } a[j] = v; } }
F(width1_rows) { unsigned char *a = A, *b = B; for (int y = 0; y < n; y++) for (int x = 0; x < m - 3; x++) a[y * 20 + x] = (b[y * 20 + x] + a[y * 20 + x] + 1) >> 1; }
// A guard that fails: the stride is negative.
F(neg_stride) { float *a = A, *b = B; m = 2 - m; for (int i = 0; i < n; i++) a[i * m] += b[i * m]; }

static void clear(void) { memset(buf, 0, sizeof buf), output(buf, sizeof buf); }

// Calls a kernel on 1,000 elements, of which those in `b` are zeros or the next of a random array.
#define ON(kernel, b) kernel(buf + 65536, b, 1000 + zero, 4 + zero)
#define ZEROS (buf + 300576)

JOB(rare_sqrt.predictable, 1, 3000, clear(), ON(rare_sqrt, ZEROS))
JOB(rare_sqrt.random, MANY, 250, clear(), ON(rare_sqrt, d[0] + r * 1000))
JOB(rare_long.predictable, 1, 3000, clear(), ON(rare_long, ZEROS))
JOB(rare_long.random, MANY, 250, clear(); EACH(MANY, d[0][i] *= 1e300), ON(rare_long, d[0] + r * 1000))
JOB(rare_poly.predictable, 1, 3000, clear(), ON(rare_poly, ZEROS))
JOB(rare_poly.random, MANY, 250, clear(); EACH(MANY, f[0][i] += 5), ON(rare_poly, f[0] + r * 1000))
JOB(dist3_f64, 1, 3000, clear(), ON(dist3_f64, ZEROS))
JOB(dist5_i32, 1, 3000, clear(), ON(dist5_i32, ZEROS))
JOB(dist5_run, 1, 3000, clear(), ON(dist5_run, ZEROS))
JOB(lagged_fib, 1, 3000, clear(); memset(buf, 1, 65536), ON(lagged_fib, ZEROS))
JOB(sha1_sched, 1, 3000, clear(); memset(buf, 1, 65536), ON(sha1_sched, ZEROS))
JOB(sorted_insert.predictable, 1, 3000, clear(), ON(sorted_insert, ZEROS))
// Each element is a few places from where it belongs.
JOB(sorted_insert.random, MANY, 1, EACH(MANY, w[0][i] += i * 128), sorted_insert(w[0], 0, MANY, 0))
JOB(width1_rows, 1, 2000, clear(); memset(ZEROS, 9, 20000), ON(width1_rows, ZEROS))
JOB(neg_stride, 1, 3000, clear(); EACH(2000, ((float *)ZEROS)[-i] = 1), ON(neg_stride, ZEROS))
