// After rustc_codegen_cranelift#1245: pairwise forces and an escape-time fractal.
#include "jobs.h"

#define X(n) __attribute__((export_name(#n), noinline))
struct { double p[3], v[3], m; } b[5];
__attribute__((noinline)) static void step(void) {
  for (int i = 0; i < 5; i++) for (int j = i + 1; j < 5; j++) {
    double d[3], r = 0.01;
    for (int k = 0; k < 3; k++) d[k] = b[i].p[k] - b[j].p[k], r += d[k] * d[k];
    double f = 0.001 / (r * __builtin_sqrt(r));
    for (int k = 0; k < 3; k++) b[i].v[k] -= d[k] * b[j].m * f, b[j].v[k] += d[k] * b[i].m * f;
  }
  for (int i = 0; i < 5; i++) for (int k = 0; k < 3; k++) b[i].p[k] += 0.001 * b[i].v[k];
}
X(bodies) double bodies(int n) {
  for (int i = 0; i < 5; i++) { b[i].m = 1 + i; for (int k = 0; k < 3; k++) b[i].p[k] = (i * 7 + k * k * i) % 11; }
  while (n--) step();
  return b[0].p[0];
}
__attribute__((noinline)) static int eight(const double *cr, double ci) {
  double x[8] = {0}, y[8] = {0}; int in = 0;
  for (int t = 0; t < 50; t++) for (int l = 0; l < 8; l++) { double u = x[l] * x[l] - y[l] * y[l] + cr[l]; y[l] = 2 * x[l] * y[l] + ci; x[l] = u; }
  for (int l = 0; l < 8; l++) in += x[l] * x[l] + y[l] * y[l] <= 4;
  return in;
}
double cols[4096];
X(fractal) int fractal(int n) {
  int in = 0;
  for (int i = 0; i < n; i++) cols[i] = 2.0 * i / n - 1.5;
  for (int r = 0; r < n; r++) for (int i = 0; i < n; i += 8) in += eight(cols + i, 2.0 * r / n - 1);
  return in;
}

JOB(step.bodies, 1, 1, output(b, sizeof b), bodies(20000 + zero))
JOB(eight.fractal, 1, 1, , w[0][0] = fractal(200 + zero))
