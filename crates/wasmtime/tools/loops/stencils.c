// A 5-point stencil and a 3x3 convolution on flat arrays with `int` indices, each in several spellings.
#include "jobs.h"

KERNEL void five_point_flat(int w, int h, float *out, const float *a) {
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++)
      out[y * w + x] = .2f * (a[y * w + x] + a[y * w + x - 1] + a[y * w + x + 1] + a[(y - 1) * w + x] + a[(y + 1) * w + x]);
}

KERNEL void five_point_index(int w, int h, float *out, const float *a) {
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++) {
      int i = y * w + x;
      out[i] = .2f * (a[i] + a[i - 1] + a[i + 1] + a[i - w] + a[i + w]);
    }
}

KERNEL void five_point_rows(int w, int h, float *out, const float *a) {
  for (int y = 1; y < h - 1; y++) {
    const float *row = a + y * w, *above = row - w, *below = row + w;
    float *to = out + y * w;
    for (int x = 1; x < w - 1; x++) to[x] = .2f * (row[x] + row[x - 1] + row[x + 1] + above[x] + below[x]);
  }
}

KERNEL void conv3x3_flat(int w, int h, float *out, const float *a, const float *k) {
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++)
      out[y * w + x] = k[0] * a[(y - 1) * w + x - 1] + k[1] * a[(y - 1) * w + x] + k[2] * a[(y - 1) * w + x + 1] +
                       k[3] * a[y * w + x - 1] + k[4] * a[y * w + x] + k[5] * a[y * w + x + 1] +
                       k[6] * a[(y + 1) * w + x - 1] + k[7] * a[(y + 1) * w + x] + k[8] * a[(y + 1) * w + x + 1];
}

KERNEL void conv3x3_taps(int w, int h, float *out, const float *a, const float k[3][3]) {
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++) {
      float sum = 0;
      for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) sum += k[dy + 1][dx + 1] * a[(y + dy) * w + x + dx];
      out[y * w + x] = sum;
    }
}

KERNEL void conv3x3_rows(int w, int h, float *out, const float *a, const float *k) {
  for (int y = 1; y < h - 1; y++) {
    const float *above = a + (y - 1) * w, *row = above + w, *below = row + w;
    float *to = out + y * w;
    for (int x = 1; x < w - 1; x++)
      to[x] = k[0] * above[x - 1] + k[1] * above[x] + k[2] * above[x + 1] +
              k[3] * row[x - 1] + k[4] * row[x] + k[5] * row[x + 1] +
              k[6] * below[x - 1] + k[7] * below[x] + k[8] * below[x + 1];
  }
}

static volatile int width = 203, height = 50;

JOB(five_point_flat, width * height, 200, , five_point_flat(width, height, f[0], f[1]))
JOB(five_point_index, width * height, 200, , five_point_index(width, height, f[0], f[1]))
JOB(five_point_rows, width * height, 200, , five_point_rows(width, height, f[0], f[1]))
JOB(conv3x3_flat, width * height, 100, , conv3x3_flat(width, height, f[0], f[1], f[2]))
JOB(conv3x3_taps, width * height, 100, , conv3x3_taps(width, height, f[0], f[1], (void *)f[2]))
JOB(conv3x3_rows, width * height, 100, , conv3x3_rows(width, height, f[0], f[1], f[2]))
