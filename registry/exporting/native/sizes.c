/* Evaluates and checks the symbolic sizes of a call. */

struct call {
  const char *symbol;
  const struct tensorc_variant *variant;
  int64_t *sizes;  /* -1 until known */
  bool overflowed; /* set by `evaluate`, whose results then mean nothing */
};

static int append_sizes(const struct call *call) {
  bool any = false;
  for (int i = 0; i < call->variant->sizes_count; i++) {
    if (call->sizes[i] < 0) continue;
    append("%s%s = %" PRId64, any ? ", " : " (with ", call->variant->sizes[i], call->sizes[i]);
    any = true;
  }
  return append("%s", any ? ")" : "");
}

#define fail_with_sizes(call, ...) (fail((call)->symbol, __VA_ARGS__), append_sizes(call))

/* As in kernels, division floors, and by zero gives 0. */
static int64_t apply(struct call *call, char op, int64_t a, int64_t b) {
  int64_t result;
  switch (op) {
    case '+': call->overflowed |= __builtin_add_overflow(a, b, &result); return result;
    case '-': call->overflowed |= __builtin_sub_overflow(a, b, &result); return result;
    case '*': call->overflowed |= __builtin_mul_overflow(a, b, &result); return result;
    case '<': return a < b ? a : b;
    case '>': return a > b ? a : b;
  }
  if (b == 0) return 0;
  if (b == -1) return op == '/' ? apply(call, '-', 0, a) : 0; /* INT64_MIN / -1 would trap */
  bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return op == '/' ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
}

static int64_t evaluate(struct call *call, const struct tensorc_dim *dim) {
  if (dim->op == 'c') return dim->value;
  if (dim->op == 's') return call->sizes[dim->value];
  return apply(call, dim->op, evaluate(call, &dim->operands[0]), evaluate(call, &dim->operands[1]));
}

/* A condition holds where it isn't negative. Its min is "and", and its max is "or". */
static bool holds(const struct call *call, const struct tensorc_dim *condition) {
  const struct tensorc_dim *sides = condition->operands;
  if (condition->op == '<') return holds(call, &sides[0]) && holds(call, &sides[1]);
  if (condition->op == '>') return holds(call, &sides[0]) || holds(call, &sides[1]);
  struct call scratch = {.sizes = call->sizes};
  return evaluate(&scratch, condition) >= 0 && !scratch.overflowed;
}

static int64_t broadcast_length(const struct call *call, int size) {
  for (int i = 0; i < call->variant->broadcasts_count; i++) {
    const struct tensorc_broadcast *each = &call->variant->broadcasts[i];
    if (each->full.op == 's' && each->full.value == size && call->sizes[each->own] != 1)
      return call->sizes[each->own];
  }
  return 1;
}

static int check_broadcasts(struct call *call) {
  for (int i = 0; i < call->variant->broadcasts_count; i++) {
    const struct tensorc_broadcast *each = &call->variant->broadcasts[i];
    int64_t own = call->sizes[each->own], full = evaluate(call, &each->full);
    if (own != 1 && own != full)
      return fail(call->symbol, "expected %s to be 1 or %" PRId64 ", got %" PRId64,
                  call->variant->sizes[each->own], full, own);
  }
  return 0;
}

static int count_bytes(struct call *call, const struct tensorc_param *param, size_t *bytes) {
  int64_t product = param->dtype.bits / 8;
  bool is_empty = false;
  for (int axis = 0; axis < param->rank; axis++) {
    int64_t length = evaluate(call, &param->shape[axis]);
    if (length < 0 && !call->overflowed)
      return fail_with_sizes(call, "%s: the shape %s has a negative length", param->name,
                             param->shape_text);
    /* Kernels multiply an empty tensor's other lengths too. */
    is_empty |= length == 0;
    product = apply(call, '*', product, length ? length : 1);
  }
  if (call->overflowed)
    return fail_with_sizes(call, "%s: the shape %s is too large", param->name, param->shape_text);
  *bytes = is_empty ? 0 : (size_t)product;
  return 0;
}
