// Kernels of a query engine, over columns of values and bitmaps of those that are not null.
#include "jobs.h"

#define FOR for (int i = 0; i < n; i++)
#define VALID(i) (valid[i >> 3] >> (i & 7) & 1)

KERNEL void project(int n, double *to, const double *x, const double *y) { FOR to[i] = x[i] * 2.5 + y[i]; }

KERNEL int64_t null_sum(int n, const int32_t *x, const uint8_t *valid) {
  int64_t sum = 0;
  FOR { int64_t value = x[i]; sum += VALID(i) ? value : 0; }
  return sum;
}

KERNEL void null_filter(int n, uint8_t *to, const int32_t *x, const uint8_t *valid) { FOR to[i] = (x[i] > 500) & VALID(i); }

KERNEL void compare_to_bitmap(int n, uint64_t *to, const int32_t *x, const uint64_t *valid) {
  FOR {
    uint64_t bits = 0;
    for (int j = 0; j < 64; j++) bits |= (uint64_t)(x[i * 64 + j] > 500) << j;
    to[i] = bits & valid[i];
  }
}

KERNEL int select_without_branch(int n, int32_t *rows, const int32_t *x) {
  int count = 0;
  FOR rows[count] = i, count += x[i] > 500;
  return count;
}

KERNEL void hash_column(int n, uint64_t *to, const uint64_t *x) {
  FOR {
    uint64_t h = x[i];
    h = (h ^ h >> 33) * 0x7f51afd7ed558ccd, h = (h ^ h >> 33) * 0x44ceb9fe1a85ec53;
    to[i] = h ^ h >> 33;
  }
}

KERNEL void hash_aggregate(int n, uint64_t *keys, uint64_t *sums, const int32_t *x, const int32_t *y) {
  FOR {
    uint64_t key = x[i] + 1, at = key * 0x1e3779b97f4a7c15 >> 52;
    for (; keys[at] != key; at = (at + 1) & 4095)
      if (!keys[at]) { keys[at] = key; break; }
    sums[at] += y[i];
  }
}

KERNEL void decode_dictionary(int n, int32_t *to, const int32_t *x, const int32_t *table) { FOR to[i] = table[x[i]]; }

KERNEL void utf8_lengths(int n, int32_t *to, const int32_t *start, const uint8_t *text) {
  FOR {
    int length = 0;
    for (int j = start[i]; j < start[i + 1]; j++) length += (text[j] & 0xc0) != 0x80;
    to[i] = length;
  }
}

KERNEL double filtered_revenue(int n, const int32_t *day, const double *price, const double *discount) {
  double sum = 0;
  FOR { double value = price[i] * discount[i]; sum += ((day[i] >= 200) & (day[i] < 700) & (discount[i] < 1)) ? value : 0; }
  return sum;
}

KERNEL void softmax(int n, float *to, const float *x) {
  float top = 0, sum = 0;
  FOR top = x[i] > top ? x[i] : top;
  FOR sum += to[i] = expf(x[i] - top);
  FOR to[i] /= sum;
}

KERNEL void sparse_rows(int n, double *to, const int32_t *start, const int32_t *column, const double *v) {
  FOR {
    double sum = 0;
    for (int j = start[i]; j < start[i + 1]; j++) sum += v[j] * v[column[j]];
    to[i] = sum;
  }
}

KERNEL int checked_add(int n, int32_t *to, const int32_t *x, const int32_t *y) {
  FOR {
    int32_t sum;
    if (__builtin_add_overflow(x[i], y[i], &sum)) return -1;
    to[i] = sum;
  }
  return 0;
}

KERNEL int64_t wide_sum(int n, const int64_t *x) {
  __int128 sum = 0;
  FOR sum += x[i];
  return (int64_t)sum ^ (int64_t)(sum >> 64);
}

static volatile int n = 8009;

// Makes w[0] the starts of rows of `least` to `most` elements.
static void rows(int count, int least, int most) {
  w[0][0] = 0;
  EACH(count, w[0][i + 1] = w[0][i] + least + noise() % (most - least + 1));
}

static void empty_table(void) { memset(d[0], 0, 4096 * 8); }

JOB(project, n, 200, , project(n, d[0], d[1], d[2]))
JOB(null_sum, n, 100, , w[1][r] = null_sum(n, w[0], u[0]))
JOB(null_filter, n, 100, , null_filter(n, u[1], w[0], u[0]))
JOB(compare_to_bitmap, n, 100, , compare_to_bitmap(n / 64, (void *)d[0], w[0], (void *)u[0]))
JOB(select_without_branch, n, 100, , w[2][r] = select_without_branch(n, w[1], w[0]))
JOB(hash_column, n, 100, , hash_column(n, (void *)d[0], (void *)d[1]))
JOB(hash_aggregate, MANY, 2, empty_table(), hash_aggregate(MANY, (void *)d[0], (void *)d[1], w[0], w[1]))
JOB(decode_dictionary, n, 200, , decode_dictionary(n, w[2], w[0], w[1]))
JOB(utf8_lengths.predictable, n, 100, rows(n / 8, 8, 8), utf8_lengths(n / 8, w[1], w[0], u[0]))
JOB(utf8_lengths.random, MANY, 4, rows(MANY / 8, 0, 8), utf8_lengths(MANY / 8, w[1], w[0], u[0]))
JOB(filtered_revenue, n, 100, , d[2][r] = filtered_revenue(n, w[0], d[0], d[1]))
JOB(softmax, n, 30, , softmax(n, f[0], f[1]))
JOB(sparse_rows.predictable, n, 100, rows(n / 8, 8, 8), sparse_rows(n / 8, d[0], w[0], w[1], d[1]))
JOB(sparse_rows.random, MANY, 4, rows(MANY / 8, 0, 8), sparse_rows(MANY / 8, d[0], w[0], w[1], d[1]))
JOB(checked_add, n, 100, , u[0][r] = checked_add(n, w[2], w[0], w[1]))
JOB(wide_sum, n, 100, , w[0][r] = wide_sum(n, (void *)d[0]))
