// Loops with constant counts over static arrays, repeated around a call.
#include "jobs.h"

enum { N = 24000 };
_Alignas(64) float p[N], q[N], gain[N], bias[N], level[N];
_Alignas(64) int where[N];
static void nothing(void) {}
static void (*volatile between)(void) = nothing;
#define REPEAT for (int t = 0; t < 100; t++, between())

static void reset(void) {
  for (int i = 0; i < N; i++) p[i] = 1, q[i] = .5f, gain[i] = 1, bias[i] = .001f, level[i] = .25f, where[i] = i ^ 3;
}

KERNEL void two_updates(float limit) {
  REPEAT for (int i = 0; i < N; i++)
    if (level[i] >= limit) p[i] += gain[i] * bias[i], q[i] += gain[i] * gain[i];
}

KERNEL void gathered(float scale) {
  REPEAT for (int i = 0; i < N; i++) p[i] += q[where[i]] * scale;
}

static void start(void) { reset(), output(p, sizeof p), output(q, sizeof q); }

// Other levels for each repetition, or a branch predictor would learn them.
static void change_levels(void) { copy(level, f[0] + noise() % (MANY - N), sizeof level); }

JOB(two_updates.predictable, 1, 1, start(), two_updates(1 + zero))
JOB(two_updates.random, MANY, 1, start(); between = change_levels, two_updates(zero))
JOB(gathered, 1, 1, start(), gathered(1 + zero))
