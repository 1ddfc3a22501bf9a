/* Finds the targets that this CPU can run, so that no call meets an illegal instruction. */

#ifdef __x86_64__
#include <cpuid.h>

static bool cpuid_bit(unsigned leaf, unsigned subleaf, unsigned reg, unsigned bit) {
  unsigned r[4];
  return __get_cpuid_count(leaf, subleaf, &r[0], &r[1], &r[2], &r[3]) && (r[reg] >> bit & 1);
}

static bool has_feature(const struct tensorc_feature *f) {
  static unsigned xcr0;                /* never 0 once it has been read */
  if (!xcr0 && cpuid_bit(1, 0, 2, 27)) /* OSXSAVE, without which xgetbv is illegal too */
    __asm__ volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");
  return cpuid_bit(f->leaf, f->subleaf, f->reg, f->bit) && (xcr0 & f->xcr0) == f->xcr0;
}
#else
#include <sys/auxv.h>

static bool has_feature(const struct tensorc_feature *f) { return getauxval(f->leaf) >> f->bit & 1; }
#endif

static void find_missing_features(void) {
  for (struct tensorc_target *target = tensorc_targets; target->name; target++)
    for (const struct tensorc_feature *f = target->features; f->name && !target->missing; f++)
      if (!has_feature(f)) target->missing = f->name;
}

/* Returns NULL, with the message set, if no code fits. */
static const struct tensorc_kernel *find_cpu_kernel(const struct call *call) {
  /* This isn't in a constructor, since a static program's own constructors may call first. */
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_missing_features);
  const char *missing = "";
  for (int i = 0; i < call->variant->kernels_count; i++) {
    const struct tensorc_kernel *kernel = &call->variant->kernels[i];
    if (kernel->target->missing)
      missing = kernel->target->missing;
    else if (holds(call, &kernel->when))
      return kernel;
  }
  fail(call->symbol, "the library was built for a CPU with %s, which this one lacks", missing);
  return NULL;
}
