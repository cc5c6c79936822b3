// The gradient of an MLP's log-likelihood, forward and backward over a few rows at a time, so that
// they stay in the fastest cache. gradient.py calls it through XLA's foreign function interface.

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

// In the order of _LIKELIHOODS and _ACTIVATIONS in gradient.py. Any other likelihood takes two
// calls: FORWARD gives the outputs, and BACKWARD takes the derivatives that JAX has found for them.
enum { CLASSES, NORMAL, STUDENT_T, FORWARD, BACKWARD };
enum { SIGMOID, TANH, RELU, SILU, SMELU };

// 4 x 3 running sums and their factors fill the 16 vector registers of AVX2. TILE and THREE
// are TILE and _INPUT_MULTIPLE in gradient.py.
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { TILE = 96, VECTORS = TILE / LANES, FOUR = 4, THREE = 3, WIDE = FOUR * LANES };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
// One unit's values for a tile of rows.
typedef union {
  Vector vector[VECTORS];
  float row[TILE];
} Unit;

typedef struct {
  int inputs, outputs;
  int columns;      // the inputs, a constant 1 for the bias, and zeros up to a multiple of THREE
  float *weights;   // (outputs, columns); this and the others have zeros up to a multiple of FOUR
  int is_wide;      // whether the outputs fill whole groups of FOUR vectors
  Vector *sums;     // the weights' gradient: (columns, outputs) if wide, or else lane by lane
  Unit *in, *slope; // the inputs, and the slope of the activation that made them
  Unit *delta;      // the derivative with respect to the outputs
} Layer;

#define EACH_ROW for (int r = 0; r < TILE; r++)
#define EACH_VALUE for (int k = 0; k < count; k++)
#define UNROLLED(k, count) _Pragma("GCC unroll 4") for (int k = 0; k < count; k++)

static int round_up(int count, int step) { return (count + step - 1) / step * step; }

typedef union {
  float value;
  uint32_t bits;
} Bits;

static inline float clip(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

// The C library's exp, log and tanh do not vectorize. These are good to about six digits.
static inline float quick_exp(float x) {
  // e^x = 2^n 2^t. Adding 1.5 x 2^23 rounds n and leaves it in the lowest bits.
  x = clip(x, -80, 80);
  Bits n = {x * 1.44269504f + 12582912.0f};
  float t = x * 1.44269504f - (n.value - 12582912.0f);
  // The quartic with the least relative error for |t| <= 1/2.
  Bits power = {1 + t * (0.6931242f + t * (0.24024099f + t * (0.05590642f + t * 0.00958285f)))};
  power.bits += n.bits << 23;
  return power.value;
}

static inline float quick_log(float x) {
  // x = 2^n m with m near 1, and log m = 2 artanh s.
  Bits m = {x};
  int32_t n = (int32_t)(m.bits - 0x3f3504f3) >> 23;
  m.bits -= (uint32_t)n << 23;
  float s = (m.value - 1) / (m.value + 1), q = s * s;
  return n * 0.69314718f + 2 * s * (1 + q * (1 / 3.f + q * (1 / 5.f + q * (1 / 7.f))));
}

// c tanh(c x), by the ratio of polynomials with the least error up to 7, which is 1e-6.
// The compiler folds c into the coefficients.
static inline float scaled_tanh(float c, float x) {
  x = clip(x, -7 / c, 7 / c);
  float u = x * x, c2 = c * c, c4 = c2 * c2, c6 = c4 * c2, c8 = c4 * c4;
  float tail = c6 * 2.2769747e-3f + u * (c8 * 3.9299454e-6f);
  float above = c2 * .99999569f + u * (c4 * .12302167f + u * tail);
  float below = 1 + u * (c2 * .45634015f + u * (c4 * .021072113f + u * (c6 * 1.423493e-4f)));
  return x * above / below;
}

static inline float sigmoid(float x) { return 0.5f + scaled_tanh(0.5f, x); }

static double digamma(double x) {
  double sum = 0;
  for (int k = 0; k < 8; k++) sum -= 1 / x++; // up to where the series below is good
  return sum + log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * x * x * x * x);
}

// out[i] = the sum over k of matrix[i * down + k * across] * in[k]. That is multiplied by slope[i]
// on the way back. With no slope, the bias that follows row i of the matrix is added.
__attribute__((always_inline)) static inline void
multiply(const float *matrix, int down, int across, const Unit *in, int inputs, const Unit *slope,
         Unit *out, int outputs) {
  for (int i = 0; i < outputs; i += FOUR)
    for (int v = 0; v < VECTORS; v += THREE) {
      Vector sum[FOUR][THREE] = {0};
      if (!slope) UNROLLED(a, FOUR) UNROLLED(b, THREE) sum[a][b] += matrix[(i + a) * down + inputs];
      for (int k = 0; k < inputs; k++)
        UNROLLED(a, FOUR) UNROLLED(b, THREE)
          sum[a][b] += matrix[(i + a) * down + k * across] * in[k].vector[v + b];
      UNROLLED(a, FOUR) UNROLLED(b, THREE)
        out[i + a].vector[v + b] = slope ? sum[a][b] * slope[i + a].vector[v + b] : sum[a][b];
    }
}

// A wide layer's sums would outgrow the cache lane by lane, so its vectors run over the outputs.
static void add_to_wide_gradient(const Layer *layer) {
  int vectors = layer->outputs / LANES;
  for (int v = 0; v < vectors; v += FOUR) {
    union {
      Vector vector[FOUR];
      float unit[WIDE];
    } delta[TILE] __attribute__((aligned(64)));
    EACH_ROW for (int i = 0; i < WIDE; i++) delta[r].unit[i] = layer->delta[v * LANES + i].row[r];
    for (int k = 0; k < layer->columns; k += THREE) {
      Vector sum[THREE][FOUR], *sums = layer->sums + k * vectors + v;
      UNROLLED(b, THREE) UNROLLED(a, FOUR) sum[b][a] = sums[b * vectors + a];
      _Pragma("GCC unroll 1") EACH_ROW
        UNROLLED(b, THREE) UNROLLED(a, FOUR)
          sum[b][a] += layer->in[k + b].row[r] * delta[r].vector[a];
      UNROLLED(b, THREE) UNROLLED(a, FOUR) sums[b * vectors + a] = sum[b][a];
    }
  }
}

static void add_to_gradient(const Layer *layer) {
  if (layer->is_wide) return add_to_wide_gradient(layer);
  const Unit *delta = layer->delta, *in = layer->in;
  int columns = layer->columns;
  for (int i = 0; i < layer->outputs; i += FOUR)
    for (int k = 0; k < columns; k += THREE) {
      Vector sum[FOUR][THREE], *sums = layer->sums + i * columns + k;
      UNROLLED(a, FOUR) UNROLLED(b, THREE) sum[a][b] = sums[a * columns + b];
      _Pragma("GCC unroll 1") for (int v = 0; v < VECTORS; v++)
        UNROLLED(a, FOUR) UNROLLED(b, THREE)
          sum[a][b] += delta[i + a].vector[v] * in[k + b].vector[v];
      UNROLLED(a, FOUR) UNROLLED(b, THREE) sums[a * columns + b] = sum[a][b];
    }
}

static void activate(int kind, int count, float *restrict h, float *restrict slope) {
  switch (kind) {
    case SIGMOID:
      EACH_VALUE h[k] = sigmoid(h[k]), slope[k] = h[k] - h[k] * h[k];
      break;
    case TANH:
      EACH_VALUE h[k] = scaled_tanh(1, h[k]), slope[k] = 1 - h[k] * h[k];
      break;
    case RELU:
      EACH_VALUE slope[k] = h[k] > 0, h[k] *= slope[k];
      break;
    case SILU:
      EACH_VALUE slope[k] = sigmoid(h[k]);
      EACH_VALUE h[k] *= slope[k], slope[k] += h[k] * (1 - slope[k]);
      break;
    case SMELU:
      EACH_VALUE slope[k] = clip((h[k] + 1) / 2, 0, 1), h[k] = slope[k] * (h[k] + 1 - slope[k]);
  }
}

static void class_deltas(const Unit *logits, int count, const float *labels, const float *weight,
                         Unit *restrict delta) {
  if (count == 1) {
    EACH_ROW delta->row[r] = weight[r] * (labels[r] - sigmoid(logits->row[r]));
    return;
  }
  Unit largest = logits[0], total = {0};
  for (int k = 1; k < count; k++)
    EACH_ROW largest.row[r] = fmaxf(logits[k].row[r], largest.row[r]);
  for (int k = 0; k < count; k++)
    EACH_ROW total.row[r] += delta[k].row[r] = quick_exp(logits[k].row[r] - largest.row[r]);
  for (int k = 0; k < count; k++)
    EACH_ROW delta[k].row[r] = weight[r] * ((labels[r] == k) - delta[k].row[r] / total.row[r]);
}

// `noise` holds sigma, the degrees of freedom and the noise head's floor. `sums` gathers the
// derivatives with respect to the first two.
static void real_deltas(int kind, const float *noise, const Unit *out, int has_head, const float *y,
                        const float *weight, Unit *restrict delta, Unit *restrict sums) {
  float sigma = noise[0], df = noise[1], least = has_head ? noise[2] : 1;
  float constant = kind == STUDENT_T ? digamma((df + 1.0) / 2) - digamma(df / 2.0) - 1.0 / df : 0;
  Unit head = {0}, inverse, z, pull;
  if (has_head) EACH_ROW head.row[r] = quick_exp(out[1].row[r]);
  EACH_ROW {
    inverse.row[r] = 1 / (sigma * (least + head.row[r]));
    pull.row[r] = z.row[r] = (y[r] - out->row[r]) * inverse.row[r];
  }
  if (kind == STUDENT_T) EACH_ROW {
    float ratio = 1 + z.row[r] * z.row[r] / df;
    pull.row[r] *= (1 + 1 / df) / ratio;
    sums[1].row[r] += weight[r] * (constant - quick_log(ratio) + pull.row[r] * z.row[r] / df) / 2;
  }
  EACH_ROW {
    float by_scale = weight[r] * (pull.row[r] * z.row[r] - 1) * inverse.row[r];
    delta[0].row[r] = weight[r] * pull.row[r] * inverse.row[r];
    delta[1].row[r] = by_scale * sigma * head.row[r];
    sums[0].row[r] += by_scale * (least + head.row[r]);
  }
}

static float total(const float *values, int count) {
  float sum = 0;
  for (int k = 0; k < count; k++) sum += values[k];
  return sum;
}

// The gradient of the weight from input k to output i.
static inline float summed(const Layer *layer, int i, int k) {
  if (layer->is_wide) return ((const float *)layer->sums)[k * layer->outputs + i];
  return total((const float *)&layer->sums[i * layer->columns + k], LANES);
}

static void *take(char *memory, size_t *used, size_t bytes) {
  size_t start = *used;
  *used += (bytes + 63) / 64 * 64; // whole cache lines
  return memory ? memory + start : NULL;
}

// Give the bytes that the layers need; and divide `memory` among them, unless it is NULL.
static size_t lay_out(Layer *layers, int depth, XLA_FFI_Buffer **matrices, char *memory,
                      Unit **out) {
  size_t used = 0;
  for (int j = 0; j < depth; j++) {
    Layer *layer = &layers[j];
    layer->outputs = matrices[2 * j]->dims[0], layer->inputs = matrices[2 * j]->dims[1];
    layer->columns = round_up(layer->inputs + 1, THREE);
    int outputs = round_up(layer->outputs, FOUR), size = outputs * layer->columns;
    layer->weights = take(memory, &used, (size + FOUR) * sizeof(float));
    layer->is_wide = layer->outputs % WIDE == 0;
    layer->sums = take(memory, &used, size * (layer->is_wide ? sizeof(float) : sizeof(Vector)));
    layer->in = take(memory, &used, (layer->columns + FOUR) * sizeof(Unit));
    layer->slope = take(memory, &used, (j > 0) * round_up(layer->inputs, FOUR) * sizeof(Unit));
    layer->delta = take(memory, &used, outputs * sizeof(Unit));
  }
  *out = take(memory, &used, round_up(layers[depth - 1].outputs, FOUR) * sizeof(Unit));
  return used;
}

// Turn some rows of a table into a tile. `later` are those of the next tile, to fetch meanwhile.
static void gather(const float *table, int64_t width, const int32_t *rows, const int32_t *later,
                   Unit *restrict in) {
  typedef float Quad __attribute__((vector_size(FOUR * sizeof(float)), aligned(sizeof(float))));
  for (int r = 0, k; r < TILE; r += FOUR) {
    const float *from[FOUR];
    UNROLLED(a, FOUR) {
      from[a] = table + rows[r + a] * width;
      for (k = 0; k < width; k += 16) __builtin_prefetch(table + later[r + a] * width + k, 0, 2);
    }
    for (k = 0; k + FOUR <= width; k += FOUR) {
      Quad q[FOUR];
      UNROLLED(a, FOUR) q[a] = *(const Quad *)(from[a] + k);
      UNROLLED(b, FOUR) *(Quad *)(in[k + b].row + r) = (Quad){q[0][b], q[1][b], q[2][b], q[3][b]};
    }
    for (; k < width; k++) UNROLLED(a, FOUR) in[k].row[r + a] = from[a][k];
  }
}

// Follow a tile's inputs by their ramps, whose numbers are those of `Ramps`, and then by ones.
static void add_ramps(const float (*ramps)[5], int count, const Unit *in, Unit *restrict out) {
  EACH_VALUE {
    const float *x = in[(int)ramps[k][0]].row, *ramp = ramps[k];
    EACH_ROW out[k].row[r] = clip(ramp[1] * x[r] + ramp[2], ramp[3], ramp[4]);
  }
  EACH_ROW out[count].row[r] = 1;
}

static void forward(const Layer *layers, int depth, const int32_t *activations, Unit *out) {
  for (int j = 0; j < depth; j++) {
    const Layer *layer = &layers[j], *next = layer + 1;
    multiply(layer->weights, layer->columns, 1, layer->in, layer->inputs, NULL,
             j < depth - 1 ? next->in : out, layer->outputs);
    if (j == depth - 1) return;
    activate(activations[j], next->inputs * TILE, (float *)next->in, (float *)next->slope);
    EACH_ROW next->in[next->inputs].row[r] = 1; // the product's padding overwrites it
  }
}

static void backward(const Layer *layers, int depth) {
  for (const Layer *layer = layers + depth - 1; layer > layers; layer--) {
    add_to_gradient(layer);
    multiply(layer->weights, 1, layer->columns, layer->delta, layer->outputs, layer->slope,
             layer[-1].delta, layer->inputs);
  }
  add_to_gradient(layers);
}

// Arguments: the likelihood and the activations; features (tiles, columns, TILE), or else a table
// (rows, inputs); targets and weights (tiles, TILE); the rows to take from a table (tiles, TILE);
// the ramps; the noise; what is added to the first outputs (tiles, any, TILE); then each layer's
// matrix and biases. Results: the gradient of each argument from the noise on.
// FORWARD and BACKWARD pass their values in the place of what is added, and of its gradient.
XLA_FFI_Error *gradient(XLA_FFI_CallFrame *frame) {
  // XLA's first call only asks which version of its interface this was built for.
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                  XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    return NULL;
  }
  XLA_FFI_Buffer **args = (void *)frame->args.args, **results = (void *)frame->rets.rets;
  XLA_FFI_Buffer **matrices = args + 8;
  const int32_t *kinds = args[0]->data, *rows = args[4]->data;
  Unit *x = args[1]->data;
  const Unit *y = args[2]->data, *weights = args[3]->data, *shifts = args[7]->data;
  Unit *by_shift = results[1]->data;
  int depth = (frame->args.size - 8) / 2, shifted = args[7]->dims[1];

  Layer layers[depth], *last = &layers[depth - 1];
  Unit *out, noise_sums[2] = {0};
  size_t bytes = lay_out(layers, depth, matrices, NULL, &out);
  char *memory = aligned_alloc(64, bytes);
  if (!memory)
    return frame->api->XLA_FFI_Error_Create(&(XLA_FFI_Error_Create_Args){
        XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, "No memory is left for the gradient.",
        XLA_FFI_Error_Code_RESOURCE_EXHAUSTED});
  lay_out(layers, depth, matrices, memset(memory, 0, bytes), &out);
  for (int j = 0; j < depth; j++) {
    const Layer *layer = &layers[j];
    const float *matrix = matrices[2 * j]->data, *biases = matrices[2 * j + 1]->data;
    for (int i = 0; i < layer->outputs; i++) {
      float *to = layer->weights + i * layer->columns;
      memcpy(to, matrix + i * layer->inputs, layer->inputs * sizeof(float));
      to[layer->inputs] = biases[i];
    }
  }

  int ramps = args[5]->dims[0], given = layers->inputs - ramps, is_table = args[1]->rank == 2;
  for (int64_t tile = 0, tiles = args[2]->dims[0]; tile < tiles; tile++) {
    if (is_table)
      gather(args[1]->data, given, rows + tile * TILE, rows + (tile + 1) % tiles * TILE, layers->in);
    else if (ramps)
      memcpy(layers->in, x + tile * args[1]->dims[1], given * sizeof(Unit));
    else
      layers->in = x + tile * layers->columns;
    if (is_table || ramps) add_ramps(args[5]->data, ramps, layers->in, layers->in + given);
    forward(layers, depth, kinds + 1, out);
    const Unit *shift = shifts + tile * shifted;
    for (int k = 0; k < shifted; k++) EACH_ROW out[k].row[r] += shift[k].row[r];
    if (kinds[0] == FORWARD) {
      memcpy(by_shift + tile * shifted, out, shifted * sizeof(Unit));
      continue;
    }
    if (kinds[0] == BACKWARD)
      memcpy(last->delta, shift, shifted * sizeof(Unit));
    else if (kinds[0] == CLASSES)
      class_deltas(out, last->outputs, y[tile].row, weights[tile].row, last->delta);
    else
      real_deltas(kinds[0], args[6]->data, out, last->outputs == 2, y[tile].row, weights[tile].row,
                  last->delta, noise_sums);
    memcpy(by_shift + tile * shifted, last->delta, shifted * sizeof(Unit));
    backward(layers, depth);
  }

  for (int k = 0; k < 2; k++) ((float *)results[0]->data)[k] = total(noise_sums[k].row, TILE);
  for (int j = 0; j < depth; j++) {
    const Layer *layer = &layers[j];
    float *matrix = results[2 * j + 2]->data, *biases = results[2 * j + 3]->data;
    for (int i = 0; i < layer->outputs; i++) {
      for (int k = 0; k < layer->inputs; k++) *matrix++ = summed(layer, i, k);
      biases[i] = summed(layer, i, layer->inputs);
    }
  }
  free(memory);
  return NULL;
}
