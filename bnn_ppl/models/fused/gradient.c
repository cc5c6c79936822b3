// The gradient of an MLP's log-likelihood, forward and backward over a few rows at a time, so that
// they stay in the fastest cache. gradient.py calls it through XLA's foreign function interface.

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

// In the order of _LIKELIHOODS and _ACTIVATIONS in gradient.py.
enum { CLASSES, NORMAL, STUDENT_T };
enum { SIGMOID, TANH, RELU, SILU, SMELU };

// 4 x 3 running sums and their factors fill the 16 vector registers of AVX2.
enum { LANES = 8, VECTORS = 9, TILE = LANES * VECTORS, FOUR = 4, THREE = 3 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));
// One unit's values for a tile of rows.
typedef union {
  Vector vector[VECTORS];
  float row[TILE];
} Unit;

typedef struct {
  int inputs, outputs;
  int columns;      // the inputs, a constant 1 for the bias, and zeros up to a multiple of THREE
  float *weights;   // (outputs, columns); this and the others have zeros up to a multiple of FOUR
  Vector *sums;     // the weights' gradient, lane by lane
  Unit *in, *slope; // the inputs, and the slope of the activation that made them
  Unit *delta;      // the derivative with respect to the outputs
} Layer;

#define EACH_ROW for (int r = 0; r < TILE; r++)
#define UNROLLED(k, count) _Pragma("GCC unroll 4") for (int k = 0; k < count; k++)

static int round_up(int count, int step) { return (count + step - 1) / step * step; }

typedef union {
  float value;
  uint32_t bits;
} Bits;

static inline float clip(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

// The C library's exp and log do not vectorize. These are good to about six digits.
static inline float quick_exp(float x) {
  // e^x = 2^n e^t. Adding 1.5 x 2^23 rounds n and leaves it in the lowest bits.
  x = clip(x, -80, 80);
  Bits n = {x * 1.44269504f + 12582912.0f};
  float t = x - (n.value - 12582912.0f) * 0.69314718f;
  // Estrin's form of the series has short chains of operations.
  float u = t * t, tail = 1 / 24.f + t * (1 / 120.f) + u * (1 / 720.f);
  Bits power = {1 + t + u * (1 / 2.f + t * (1 / 6.f) + u * tail)};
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

static inline float sigmoid(float x) { return 1 / (1 + quick_exp(-x)); }

static double digamma(double x) {
  double sum = 0;
  for (int k = 0; k < 8; k++) sum -= 1 / x++; // up to where the series below is good
  return sum + log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * x * x * x * x);
}

// out[i] = the sum over k of matrix[i * down + k * across] * in[k]
static void multiply(const float *matrix, int down, int across, const Unit *in, int inputs,
                     Unit *out, int outputs) {
  for (int i = 0; i < outputs; i += FOUR)
    for (int v = 0; v < VECTORS; v += THREE) {
      Vector sum[FOUR][THREE] = {0};
      for (int k = 0; k < inputs; k++)
        UNROLLED(a, FOUR) UNROLLED(b, THREE)
          sum[a][b] += matrix[(i + a) * down + k * across] * in[k].vector[v + b];
      UNROLLED(a, FOUR) UNROLLED(b, THREE) out[i + a].vector[v + b] = sum[a][b];
    }
}

static void add_to_gradient(const Layer *layer) {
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

static void activate(int kind, const float *restrict g, float *restrict h, float *restrict slope) {
  switch (kind) {
    case SIGMOID:
      EACH_ROW h[r] = sigmoid(g[r]), slope[r] = h[r] * (1 - h[r]);
      break;
    case TANH:
      EACH_ROW h[r] = 2 * sigmoid(2 * g[r]) - 1, slope[r] = 1 - h[r] * h[r];
      break;
    case RELU:
      EACH_ROW slope[r] = g[r] > 0, h[r] = slope[r] * g[r];
      break;
    case SILU:
      EACH_ROW {
        float s = sigmoid(g[r]);
        h[r] = g[r] * s, slope[r] = s + h[r] * (1 - s);
      }
      break;
    case SMELU:
      EACH_ROW slope[r] = clip((g[r] + 1) / 2, 0, 1), h[r] = slope[r] * (g[r] + 1 - slope[r]);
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

// Copy up to a tile of rows. Those that are lacking become zeros, and so have no weight.
static void load(Unit *unit, const float *values, int64_t available) {
  if (available < TILE) {
    memcpy(memset(unit, 0, sizeof(Unit)), values, available * sizeof(float));
    return;
  }
  for (int v = 0; v < VECTORS; v++) memcpy(&unit->vector[v], values + v * LANES, sizeof(Vector));
  for (int r = 0; r < TILE; r += 16) __builtin_prefetch(values + TILE + r, 0, 2);
}

static float total(const float *values, int count) {
  float sum = 0;
  for (int k = 0; k < count; k++) sum += values[k];
  return sum;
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
  int widest = 0;
  for (int j = 0; j < depth; j++) {
    Layer *layer = &layers[j];
    layer->outputs = matrices[2 * j]->dims[0], layer->inputs = matrices[2 * j]->dims[1];
    layer->columns = round_up(layer->inputs + 1, THREE);
    int outputs = round_up(layer->outputs, FOUR), size = outputs * layer->columns;
    layer->weights = take(memory, &used, (size + FOUR) * sizeof(float));
    layer->sums = take(memory, &used, size * sizeof(Vector));
    layer->in = take(memory, &used, layer->columns * sizeof(Unit));
    layer->slope = take(memory, &used, (j > 0) * layer->inputs * sizeof(Unit));
    layer->delta = take(memory, &used, outputs * sizeof(Unit));
    widest = outputs > widest ? outputs : widest;
  }
  *out = take(memory, &used, widest * sizeof(Unit));
  return used;
}

static void forward(const Layer *layers, int depth, const int32_t *activations, Unit *out) {
  for (const Layer *layer = layers; layer < layers + depth; layer++) {
    for (int k = 0; layer > layers && k < layer->inputs; k++)
      activate(activations[layer - layers - 1], out[k].row, layer->in[k].row, layer->slope[k].row);
    multiply(layer->weights, layer->columns, 1, layer->in, layer->inputs + 1, out, layer->outputs);
  }
}

static void backward(const Layer *layers, int depth) {
  for (const Layer *layer = layers + depth - 1; layer > layers; layer--) {
    add_to_gradient(layer);
    Unit *before = layer[-1].delta;
    multiply(layer->weights, 1, layer->columns, layer->delta, layer->outputs, before,
             layer->inputs);
    for (int k = 0; k < layer->inputs; k++)
      for (int v = 0; v < VECTORS; v++) before[k].vector[v] *= layer->slope[k].vector[v];
  }
  add_to_gradient(layers);
}

// Arguments: the likelihood and the activations; features (blocks, inputs, rows); targets and
// weights (blocks, rows); the noise; then each layer's matrix and biases.
// Results: the gradient of the noise, and of each matrix and its biases.
XLA_FFI_Error *gradient(XLA_FFI_CallFrame *frame) {
  // XLA's first call only asks which version of its interface this was built for.
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                  XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    return NULL;
  }
  XLA_FFI_Buffer **args = (void *)frame->args.args, **results = (void *)frame->rets.rets;
  XLA_FFI_Buffer **matrices = args + 5;
  const int32_t *kinds = args[0]->data;
  const float *x = args[1]->data, *y = args[2]->data, *weights = args[3]->data;
  int64_t blocks = args[1]->dims[0], inputs = args[1]->dims[1], rows = args[1]->dims[2];
  int depth = (frame->args.size - 5) / 2;

  Layer layers[depth], *last = &layers[depth - 1];
  Unit *out, target, weight, noise_sums[2] = {0};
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
    EACH_ROW layer->in[layer->inputs].row[r] = 1;
  }

  for (int64_t block = 0; block < blocks; block++)
    for (int64_t first = 0; first < rows; first += TILE) {
      for (int k = 0; k < inputs; k++)
        load(&layers->in[k], x + (block * inputs + k) * rows + first, rows - first);
      load(&target, y + block * rows + first, rows - first);
      load(&weight, weights + block * rows + first, rows - first);
      forward(layers, depth, kinds + 1, out);
      if (kinds[0] == CLASSES)
        class_deltas(out, last->outputs, target.row, weight.row, last->delta);
      else
        real_deltas(kinds[0], args[4]->data, out, last->outputs == 2, target.row, weight.row,
                    last->delta, noise_sums);
      backward(layers, depth);
    }

  for (int k = 0; k < 2; k++) ((float *)results[0]->data)[k] = total(noise_sums[k].row, TILE);
  for (int j = 0; j < depth; j++) {
    const Layer *layer = &layers[j];
    float *matrix = results[2 * j + 1]->data, *biases = results[2 * j + 2]->data;
    for (int i = 0; i < layer->outputs; i++) {
      const Vector *sums = layer->sums + i * layer->columns;
      for (int k = 0; k < layer->inputs; k++) *matrix++ = total((const float *)&sums[k], LANES);
      biases[i] = total((const float *)&sums[layer->inputs], LANES);
    }
  }
  free(memory);
  return NULL;
}
