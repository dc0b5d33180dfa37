// The C side of measuring.py and peers.py, for the programs that c_api.py builds.
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api.h>
#include <time.h>

enum { LEAST_SAMPLES = 3, MOST_SAMPLES = 1 << 16 };
static const double TURN_SECONDS = 0.3, SAMPLE_SECONDS = 1e-4;
static TF_Status* status;

static void check(void) {
  if (TF_GetCode(status) != TF_OK) fprintf(stderr, "%s\n", TF_Message(status)), exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }

// The median seconds of a call. Quick calls are timed in batches.
static double turn(void (*job)(void)) {
  static double samples[MOST_SAMPLES];
  double end = now() + TURN_SECONDS;
  int count = 0;
  for (int calls = 1; count < LEAST_SAMPLES || (count < MOST_SAMPLES && now() < end); count++) {
    double start = now();
    for (int k = 0; k < calls; k++) job();
    samples[count] = (now() - start) / calls;
    calls = samples[count] < SAMPLE_SECONDS ? SAMPLE_SECONDS / samples[count] : 1;
  }
  qsort(samples, count, sizeof *samples, ascending);
  return samples[count / 2];
}

// Take a turn for each line of input.
static void take_turns(void (*job)(void)) {
  for (int c; (c = getchar()) != EOF;)
    if (c == '\n') printf("%.12f\n", turn(job)), fflush(stdout);
}
