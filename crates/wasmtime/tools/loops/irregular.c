// Single loops and straight-line code that are not plain maps or reductions.
#include "jobs.h"

KERNEL void keep_positive(int n, float *to, const float *from) {
  for (int i = 0; i < n; i++)
    if (from[i] > 0) to[i] = from[i];
}

KERNEL void update_two_rarely(int n, float *a, float *b, const float *c, const float *level, float limit) {
  for (int i = 0; i < n; i++)
    if (level[i] >= limit) a[i] += c[i] * level[i], b[i] += c[i] * c[i];
}

KERNEL void either_array(int n, float *a, float *b, const float *c) {
  for (int i = 0; i < n; i++)
    if (c[i] < 0) a[i] = c[i] * c[i] + b[i];
    else b[i] = c[i] * 3 - a[i];
}

KERNEL int select_rows(int n, const int32_t *column, int32_t *rows, int limit) {
  int count = 0;
  for (int i = 0; i < n; i++)
    if (column[i] < limit) rows[count++] = i;
  return count;
}

KERNEL void add_looked_up(int n, float *a, const float *table, const int32_t *index, float scale) {
  for (int i = 0; i < n; i++) a[i] += table[index[i]] * scale;
}

KERNEL void strided_axpy(int n, float *y, int y_step, const float *x, int x_step, float a) {
  for (int i = 0; i < n; i++) y[i * y_step] += a * x[i * x_step];
}

KERNEL void reads_ahead(int n, float *a, float *b, const float *c) {
  for (int i = 0; i < n - 1; i++) a[i] = a[i] * .5f + c[i], b[i] += a[i + 1] * c[i];
}

KERNEL void feeds_the_statement_above(int n, float *a, float *b, const float *c) {
  for (int i = 1; i < n; i++) a[i] = b[i - 1] * .5f + c[i], b[i] = c[i] * c[i];
}

KERNEL void delayed_term(int n, float *a, float *b, const float *c) {
  float before = 0;
  for (int i = 0; i < n; i++) a[i] = before * c[i] * .25f, before = b[i] + c[i], b[i] = a[i] + c[i];
}

KERNEL void recurrence_beside_a_map(int n, int32_t *total, float *a, const float *b, const int32_t *v) {
  for (int i = 1; i < n; i++) total[i] = total[i - 1] * 3 ^ v[i], a[i] = sqrtf(b[i] * b[i] + 1) / (b[i] + 2);
}

KERNEL int scale_until_marker(int n, float *a, const float *b) {
  for (int i = 0; i < n; i++) {
    if (b[i] > 5) return i;
    a[i] = b[i] * 2 + 1;
  }
  return -1;
}

KERNEL int nearest(int n, const float *a, float x) {
  int at = 0;
  float best = 1e9f;
  for (int i = 0; i < n; i++)
    if (fabsf(a[i] - x) < best) best = fabsf(a[i] - x), at = i;
  return at;
}

KERNEL void mix_and_clip(int n, int16_t *a, const int16_t *b) {
  for (int i = 0; i < n; i++) {
    int s = a[i] + b[i] * 3 / 4;
    a[i] = s > 32767 ? 32767 : s < -32768 ? -32768 : s;
  }
}

KERNEL void transform_points(int n, float (*p)[4], const float m[4][4]) {
  for (int i = 0; i < n; i++) {
    float x = p[i][0], y = p[i][1], z = p[i][2], t = p[i][3];
    for (int k = 0; k < 4; k++) p[i][k] = (m[0][k] * x + m[1][k] * y + m[2][k] * z + m[3][k] * t) * .25f + 1;
  }
}

// Four recurrences side by side: the lanes are the channels.
KERNEL void smooth_four_channels(int n, float *s) {
  float a = 0, b = 0, c = 0, e = 0;
  for (int i = 0; i < n; i++, s += 4)
    s[0] = a += (s[0] - a) * .1f, s[1] = b += (s[1] - b) * .1f, s[2] = c += (s[2] - c) * .1f, s[3] = e += (s[3] - e) * .1f;
}

// No loop is left once clang has unrolled it.
KERNEL int block_error(const uint8_t *a, const uint8_t *b, int stride) {
  int sum = 0;
  for (int y = 0; y < 4; y++)
    for (int x = 0; x < 8; x++) sum += (a[y * stride + x] - b[y * stride + x]) * (a[y * stride + x] - b[y * stride + x]);
  return sum;
}

KERNEL void butterflies(int32_t *v) {
  for (int c = 0; c < 4; c++) {
    int a = v[c] + v[c + 8], b = v[c] - v[c + 8], p = v[c + 4] * 17 >> 4, q = v[c + 12] * 9 >> 4;
    v[c] = a + p + q, v[c + 4] = b + q - p, v[c + 8] = b - q + p, v[c + 12] = a - p - q;
  }
}

static volatile int n = 60013, one = 1;

// From -1 to 1, so that a comparison changes its outcome once.
static void ramp(float *a) { EACH(n, a[i] = 2.f * i / end - 1); }

// Ever nearer to zero, but only every second element or so is the nearest yet.
static void approach(float *a) { EACH(MANY, a[i] = end - i + (a[i] > 0 ? 1e6f : 0)); }

// Stretches of 16 elements on average, each up to a marker.
static void mark(float *a) { EACH(MANY, if (w[0][i] < 62 || i == end - 1) a[i] = 6); }
static void scale_stretches(int n) {
  for (int at = 0; at < n;) at += scale_until_marker(n - at, f[0] + at, f[1] + at) + 1;
}

static void loud(int16_t *a) { EACH(MANY, a[i] = noise() >> 8); }

JOB(keep_positive.predictable, n, 30, ramp(f[1]), keep_positive(n, f[0], f[1]))
JOB(keep_positive.random, MANY, 2, , keep_positive(MANY, f[0], f[1]))
JOB(update_two_rarely.predictable, n, 30, , update_two_rarely(n, f[0], f[1], f[2], f[3], 2 + zero))
JOB(update_two_rarely.random, MANY, 2, , update_two_rarely(MANY, f[0], f[1], f[2], f[3], zero))
JOB(either_array.predictable, n, 30, ramp(f[2]), either_array(n, f[0], f[1], f[2]))
JOB(either_array.random, MANY, 2, , either_array(MANY, f[0], f[1], f[2]))
JOB(select_rows.predictable, n, 30, EACH(n, w[0][i] = i * 1000 / end), w[2][r] = select_rows(n, w[0], w[1], 300 + r))
JOB(select_rows.random, MANY, 2, , w[2][r] = select_rows(MANY, w[0], w[1], 300 + r))
JOB(add_looked_up, n, 30, , add_looked_up(n, f[0], f[1], w[0], one))
JOB(strided_axpy, n, 30, , strided_axpy(n, f[0], one, f[1], one, one))
JOB(reads_ahead, n, 30, , reads_ahead(n, f[0], f[1], f[2]))
JOB(feeds_the_statement_above, n, 30, , feeds_the_statement_above(n, f[0], f[1], f[2]))
JOB(delayed_term, n, 7, , delayed_term(n, f[0], f[1], f[2]))
JOB(recurrence_beside_a_map, n, 7, , recurrence_beside_a_map(n, w[0], f[0], f[1], w[1]))
JOB(scale_until_marker.predictable, n, 30, , w[0][r] = scale_until_marker(n, f[0], f[1]))
JOB(scale_until_marker.random, MANY, 4, mark(f[1]), scale_stretches(MANY))
JOB(nearest.predictable, n, 30, , w[0][r] = nearest(n, f[0], f[1][r]))
JOB(nearest.random, MANY, 4, approach(f[0]), w[0][r] = nearest(MANY, f[0], f[1][r]))
JOB(mix_and_clip.predictable, n, 20, , mix_and_clip(n, (void *)w[0], (void *)w[1]))
JOB(mix_and_clip.random, MANY, 2, (loud((void *)w[0]), loud((void *)w[1])), mix_and_clip(MANY, (void *)w[0], (void *)w[1]))
JOB(transform_points, n, 30, , transform_points(n / 4, (void *)f[0], (void *)f[1]))
JOB(smooth_four_channels, n, 30, , smooth_four_channels(n / 4, f[0]))
JOB(block_error, 2048, 100000, , w[0][r & 1023] = block_error(u[0] + (r & 1023), u[1], 32 * one))
JOB(butterflies, 2048, 100000, , butterflies(w[0] + (r & 127) * 16))
