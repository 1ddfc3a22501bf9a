/* Finds the weights file, checks it against the library, and maps it. */

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* As in weights.py. */
enum { CHECKSUM_LANES = 8, CHECKSUM_BLOCK_BYTES = 1 << 16 };
static const uint64_t CHECKSUM_MULTIPLIER = 0x9e3779b97f4a7c15;

/* Finds the file beside the one that holds this code. Unlike dladdr's, this path is absolute. */
static int find_weights(const char *symbol, char path[PATH_MAX]) {
  FILE *maps = fopen("/proc/self/maps", "re");
  char *line = NULL, *slash = NULL;
  size_t capacity = 0;
  uintptr_t begin, end, code = (uintptr_t)find_weights;
  while (maps && !slash && getline(&line, &capacity, maps) > 0)
    if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &begin, &end) == 2 && begin <= code && code < end)
      slash = strrchr(line, '/');
  if (slash) slash[1] = 0;
  bool is_found = slash && snprintf(path, PATH_MAX, "%s%s", strchr(line, '/'),
                                    tensorc_model.weights_name) < PATH_MAX;
  free(line);
  if (maps) fclose(maps);
  if (is_found) return 0;
  return fail(symbol, "can't tell from /proc where the library is, so pass the path of %s",
              tensorc_model.weights_name);
}

static int read_exactly(const char *symbol, const char *path, int file, void *into, size_t bytes,
                        uint64_t offset) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = pread(file, (char *)into + done, bytes - done, offset + done);
    if (count == 0) return fail(symbol, "%s is truncated", path);
    if (count < 0 && errno != EINTR) return fail(symbol, "can't read %s: %m", path);
    if (count > 0) done += count;
  }
  return 0;
}

static int check_header(const char *symbol, const char *path, int file) {
  const struct tensorc_weights_header *expected = &tensorc_model.header;
  struct tensorc_weights_header found = *expected;
  struct stat status;
  if (fstat(file, &status)) return fail(symbol, "can't read %s: %m", path);
  if (!S_ISREG(status.st_mode)) return fail(symbol, "%s isn't a regular file", path);
  uint64_t bytes = status.st_size;
  if (read_exactly(symbol, path, file, &found, bytes < sizeof found ? bytes : sizeof found, 0))
    return FAILED;
  if (memcmp(found.magic, expected->magic, sizeof found.magic))
    return fail(symbol, "%s isn't a file of weights from op-autotune", path);
  if (found.format != expected->format)
    return fail(symbol, "%s has format %" PRIu64 ", and this library reads format %" PRIu64, path,
                found.format, expected->format);
  if (memcmp(found.identity, expected->identity, sizeof found.identity))
    return fail(symbol, "%s belongs to another model, or to another export of this one", path);
  if (bytes != expected->file_bytes)
    return fail(symbol, "%s is %s: it has %" PRIu64 " bytes, and should have %" PRIu64, path,
                bytes < expected->file_bytes ? "truncated" : "damaged", bytes,
                expected->file_bytes);
  if (memcmp(&found, expected, sizeof found))
    return fail(symbol, "%s is damaged: its header is wrong", path);
  return 0;
}

/* Adds a block to a checksum. These are Fletcher's two sums, which a block can't overflow. */
static uint64_t add_block(uint64_t checksum, const uint32_t *words, size_t count) {
  typedef uint64_t pairs __attribute__((vector_size(16)));
  pairs sums[CHECKSUM_LANES / 2] = {0}, running[CHECKSUM_LANES / 2] = {0};
  for (size_t at = 0; at < count; at += CHECKSUM_LANES) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
      pairs four;
      memcpy(&four, &words[at + 4 * half], sizeof four);
      running[2 * half] += sums[2 * half] += four & UINT32_MAX;
      running[2 * half + 1] += sums[2 * half + 1] += four >> 32;
    }
  }
  for (int lane = 0; lane < CHECKSUM_LANES; lane++) {
    int vector = lane / 4 * 2 + lane % 2, element = lane / 2 % 2;
    checksum = (checksum + sums[vector][element]) * CHECKSUM_MULTIPLIER;
    checksum = (checksum + running[vector][element]) * CHECKSUM_MULTIPLIER;
  }
  return checksum;
}

/* Reads through one small buffer, and not the mapping, so that no page becomes resident. */
static int check_contents(const char *symbol, const char *path, int file,
                          const struct tensorc_program *program) {
  uint32_t *block = aligned_alloc(64, CHECKSUM_BLOCK_BYTES);
  int status = block ? 0 : fail(symbol, "out of memory");
  for (int i = 0; i < program->weights_count && !status; i++) {
    const struct tensorc_weight *weight = &program->weights[i];
    uint64_t checksum = 0, end = weight->offset + weight->bytes;
    for (uint64_t at = weight->offset; at < end && !status; at += CHECKSUM_BLOCK_BYTES) {
      size_t bytes = end - at < CHECKSUM_BLOCK_BYTES ? end - at : CHECKSUM_BLOCK_BYTES;
      status = read_exactly(symbol, path, file, block, bytes, at);
      if (!status) checksum = add_block(checksum, block, bytes / sizeof *block);
    }
    if (!status && checksum != weight->checksum)
      status = fail(symbol, "%s is damaged: bytes %" PRIu64 " to %" PRIu64 " fail their checksum",
                    path, weight->offset, end);
  }
  free(block);
  return status;
}

/* Streaming weights through small pages misses the TLB. Linux reads a file into huge ones for a
 * mapping that asks, so this comes before the check. Pages that are cached already, as a fresh
 * copy's are, have to be collapsed, which lasts for later processes. It is all only advice. */
static void prefer_huge_pages(char *mapping, const struct tensorc_program *program) {
  enum { POPULATE_READ = 22, COLLAPSE = 25 }; /* which old headers lack */
  uint64_t file_bytes = tensorc_model.header.file_bytes;
  madvise(mapping, file_bytes, MADV_HUGEPAGE);
  for (int i = 0; i < program->weights_count; i++) {
    const struct tensorc_weight *weight = &program->weights[i];
    uint64_t at = weight->offset & -HUGE_PAGE_BYTES, end = weight->offset + weight->bytes;
    for (; at < end; at += HUGE_PAGE_BYTES) {
      if (weight->is_indexed && at >= weight->offset && at + HUGE_PAGE_BYTES <= end) {
        madvise(mapping + at, HUGE_PAGE_BYTES, MADV_NOHUGEPAGE);
      } else if (at + HUGE_PAGE_BYTES <= file_bytes) {
        madvise(mapping + at, 1, POPULATE_READ); /* Unlike a read, this can't raise SIGBUS. */
        madvise(mapping + at, HUGE_PAGE_BYTES, COLLAPSE);
        madvise(mapping + at, HUGE_PAGE_BYTES, MADV_DONTNEED);
      }
    }
  }
}

static int map_file(const char *symbol, const char *path, int file,
                    struct tensorc_weights *weights) {
  const struct tensorc_program *program = weights->program;
  char *mapping = mmap(NULL, tensorc_model.header.file_bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (mapping == MAP_FAILED) return fail(symbol, "can't map %s: %m", path);
  weights->mapping = mapping;
  for (int i = 0; i < program->weights_count; i++)
    weights->addresses[i] = (uintptr_t)mapping + program->weights[i].offset;
  if (!weights->gpu) prefer_huge_pages(mapping, program);
  return 0;
}

static int open_file(const char *symbol, const char *path, struct tensorc_weights *weights) {
  char beside[PATH_MAX];
  if (!path && find_weights(symbol, beside)) return FAILED;
  if (!path) path = beside;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A named pipe would wait. */
  if (file < 0) return fail(symbol, "can't open %s: %m", path);
  int status = check_header(symbol, path, file) || map_file(symbol, path, file, weights) ||
               check_contents(symbol, path, file, weights->program);
  close(file);
  return status;
}
