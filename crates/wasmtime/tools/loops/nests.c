// Nests as textbooks write them: in place, triangular, imperfect, or with a recurrence in the inner loop.
#include "jobs.h"

KERNEL void doolittle(int n, double a[][n]) {
  for (int r = 0; r < n; r++)
    for (int c = 0; c < n; c++) {
      int shared = c < r ? c : r;
      for (int k = 0; k < shared; k++) a[r][c] -= a[r][k] * a[k][c];
      if (c < r) a[r][c] /= a[c][c];
    }
}

KERNEL void crout_in_two_halves(int n, double a[][n]) {
  for (int r = 0; r < n; r++) {
    for (int c = 0; c < r; c++) {
      double s = a[r][c];
      for (int k = 0; k < c; k++) s -= a[r][k] * a[k][c];
      a[r][c] = s / a[c][c];
    }
    for (int c = r; c < n; c++) {
      double s = a[r][c];
      for (int k = 0; k < r; k++) s -= a[r][k] * a[k][c];
      a[r][c] = s;
    }
  }
}

KERNEL void root_factor(int n, double a[][n]) {
  for (int c = 0; c < n; c++) {
    for (int k = 0; k < c; k++) a[c][c] -= a[c][k] * a[c][k];
    a[c][c] = sqrt(a[c][c]);
    for (int r = c + 1; r < n; r++) {
      for (int k = 0; k < c; k++) a[r][c] -= a[r][k] * a[c][k];
      a[r][c] /= a[c][c];
    }
  }
}

KERNEL void substitute(int n, double l[][n], const double *b, double *x) {
  for (int r = 0; r < n; r++) {
    double s = b[r];
    for (int k = 0; k < r; k++) s -= l[r][k] * x[k];
    x[r] = s / l[r][r];
  }
}

KERNEL void mirrored_gram(int n, double x[][n], double g[][n]) {
  for (int p = 0; p < n; p++)
    for (int q = p; q < n; q++) {
      g[p][q] = 0;
      for (int k = 0; k < n; k++) g[p][q] += x[k][p] * x[k][q];
      g[q][p] = g[p][q];
    }
}

KERNEL void times_triangle_in_place(int n, double t[][n], double b[][n]) {
  for (int r = 0; r < n; r++)
    for (int c = 0; c < n; c++) {
      for (int k = r + 1; k < n; k++) b[r][c] += t[r][k] * b[k][c];
      b[r][c] *= 0.5;
    }
}

KERNEL void remove_projections(int n, double a[][n], double *dots) {
  for (int p = 0; p < n; p++)
    for (int c = p + 1; c < n; c++) {
      dots[c] = 0;
      for (int r = 0; r < n; r++) dots[c] += a[r][p] * a[r][c];
      for (int r = 0; r < n; r++) a[r][c] -= a[r][p] * dots[c] * 1e-4;
    }
}

KERNEL void relax_in_place(int n, double a[][n]) {
  for (int y = 1; y < n - 1; y++)
    for (int x = 1; x < n - 1; x++) a[y][x] = (a[y - 1][x] + a[y][x - 1] + a[y][x] + a[y][x + 1] + a[y + 1][x]) / 5;
}

KERNEL void tridiagonal_rows(int n, double rhs[][n], double p[][n], double x[][n]) {
  for (int r = 0; r < n; r++) {
    for (int c = 1; c < n; c++) {
      double pivot = 4 - p[r][c - 1];
      p[r][c] = 1 / pivot;
      rhs[r][c] = (rhs[r][c] + rhs[r][c - 1]) / pivot;
    }
    for (int c = n - 2; c >= 0; c--) x[r][c] = rhs[r][c] + p[r][c] * x[r][c + 1];
  }
}

KERNEL void smooth_columns_then_rows(int n, float a[][n], float b[][n]) {
  for (int c = 0; c < n; c++) {
    for (int r = 1; r < n; r++) a[r][c] = a[r - 1][c] * .5f + a[r][c];
    for (int r = 1; r < n; r++) b[c][r] = b[c][r - 1] * .5f + b[c][r];
  }
}

KERNEL void edit_table(int n, const uint8_t *s, const uint8_t *t, int32_t e[][n]) {
  for (int i = 1; i < n; i++)
    for (int j = 1; j < n; j++) {
      int gap = (e[i - 1][j] < e[i][j - 1] ? e[i - 1][j] : e[i][j - 1]) + 1, swap = e[i - 1][j - 1] + (s[i] != t[j]);
      e[i][j] = gap < swap ? gap : swap;
    }
}

KERNEL void add_lower_by_columns(int n, float a[][n], float b[][n]) {
  for (int c = 0; c < n; c++)
    for (int r = c; r < n; r++) a[r][c] += b[r][c];
}

KERNEL void big_product(int n, float a[][n], float b[][n], float c[][n]) {
  for (int i = 0; i < n; i++)
    for (int k = 0; k < n; k++)
      for (int j = 0; j < n; j++) c[i][j] += a[i][k] * b[k][j];
}

static volatile int n = 203, m = 512;
#define A ((void *)d[0])
#define B ((void *)d[1])
#define C ((void *)d[2])

// Makes d[0] safe to factorise.
static void dominant(int n) { EACH(n, d[0][i * n + i] += 2 * n); }

// Fills u[0] and u[1] with words of so many different letters, and the table's edges with their lengths.
static void words(int letters) { EACH(m, u[0][i] %= letters, u[1][i] %= letters, w[0][i] = w[0][i * end] = i); }

JOB(doolittle, n * n, 1, dominant(n), doolittle(n, A))
JOB(crout_in_two_halves, n * n, 1, dominant(n), crout_in_two_halves(n, A))
JOB(root_factor, n * n, 1, dominant(n), root_factor(n, A))
JOB(substitute, n * n, 100, dominant(n), substitute(n, A, B, C))
JOB(mirrored_gram, n * n, 1, , mirrored_gram(n, A, B))
JOB(times_triangle_in_place, n * n, 1, , times_triangle_in_place(n, A, B))
JOB(remove_projections, n * n, 1, , remove_projections(n, A, B))
JOB(relax_in_place, n * n, 5, , relax_in_place(n, A))
JOB(tridiagonal_rows, n * n, 5, , tridiagonal_rows(n, A, B, C))
JOB(smooth_columns_then_rows, n * n, 10, , smooth_columns_then_rows(n, (void *)f[0], (void *)f[1]))
JOB(edit_table.predictable, m * m, 3, words(1), edit_table(m, u[0], u[1], (void *)w[0]))
JOB(edit_table.random, m * m, 3, words(4), edit_table(m, u[0], u[1], (void *)w[0]))
JOB(add_lower_by_columns, n * n, 100, , add_lower_by_columns(n, (void *)f[0], (void *)f[1]))
JOB(big_product, m * m, 1, , big_product(m, (void *)f[0], (void *)f[1], (void *)f[2]))
