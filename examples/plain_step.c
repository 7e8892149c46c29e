/* One whole training step of an MLP in plain C: forward, loss, backward, norm, clip and AdamW.
 * Read it from the top, or run it. It needs nothing else of mlp.c, and no GPU:
 *
 *     cc -O2 examples/plain_step.c -lm -o plain_step && ./plain_step
 *
 * The back ends in kernels/ do this same arithmetic, far faster. The tests hold each of them
 * against this file (tests/reference.c includes it), which is why it works in double precision.
 *
 * A batch has N rows, and a matrix of values has one row for each. Layer l computes
 *
 *     z = a[l] W^T + b         W is [out, in], as in PyTorch
 *     a[l + 1] = f(z)          f is the activation; the last layer has none
 *
 * `delta` is the gradient of the loss L by z, and `slope` is f'(z). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- A linear layer ---- */

/* z[r][o] = b[o] + sum over i of x[r][i] W[o][i] */
static void linear_forward(double *z /* [rows, out] */, const double *x /* [rows, in] */,
                           const double *w /* [out, in] */, const double *b /* [out] */,
                           size_t rows, size_t in, size_t out) {
#pragma omp parallel for
    for (size_t o = 0; o < out; o++)
        for (size_t r = 0; r < rows; r++) {
            double sum = b[o];
#pragma omp simd reduction(+ : sum)
            for (size_t i = 0; i < in; i++) sum += x[r * in + i] * w[o * in + i];
            z[r * out + o] = sum;
        }
}

static void add_multiple(double *to, double factor, const double *from, size_t n) {
#pragma omp simd
    for (size_t i = 0; i < n; i++) to[i] += factor * from[i];
}

/* A weight acts once on every row, so its gradient is a sum over the rows:
 *
 *     dW[o][i] += sum over r of dz[r][o] x[r][i]
 *     db[o]    += sum over r of dz[r][o] */
static void linear_gradient(double *dw, double *db, const double *dz, const double *x, size_t rows,
                            size_t in, size_t out) {
#pragma omp parallel for
    for (size_t o = 0; o < out; o++)
        for (size_t r = 0; r < rows; r++) {
            db[o] += dz[r * out + o];
            add_multiple(dw + o * in, dz[r * out + o], x + r * in, in);
        }
}

/* An input reaches the loss through every output:  dx[r][i] = sum over o of dz[r][o] W[o][i] */
static void linear_backward(double *dx, const double *dz, const double *w, size_t rows, size_t in,
                            size_t out) {
    memset(dx, 0, rows * in * sizeof *dx);
#pragma omp parallel for
    for (size_t r = 0; r < rows; r++)
        for (size_t o = 0; o < out; o++) add_multiple(dx + r * in, dz[r * out + o], w + o * in, in);
}

/* ---- The activation ---- */

/* GELU weighs z by the chance that a standard normal number lies below it:
 *
 *     f(z) = z Phi(z)        f'(z) = Phi(z) + z exp(-z^2 / 2) / sqrt(2 pi) */
static double gelu(double z, double *slope) {
    const double phi = erfc(-z / sqrt(2)) / 2;
    *slope = phi + z * exp(-z * z / 2) / sqrt(2 * acos(-1));
    return z * phi;
}

/* ---- The loss ---- */

/* Softmax turns one row's outputs into probabilities p, and cross-entropy compares them with the
 * wanted ones t: 1 for the row's class, and 0 for the others. The gradient is their difference.
 *
 *     p[j] = exp(z[j]) / sum of exp(z)        L = -sum of t[j] log p[j]        dz[j] = p[j] - t[j]
 *
 * The row counts for `share` of the batch's loss, which is 1 / N in a mean. */
static double softmax_loss(double *dz, const double *z, const double *t, size_t classes,
                           double share) {
    /* Subtracting the largest output changes no p, and keeps exp from overflowing. */
    double largest = z[0], sum = 0, loss = 0;
    for (size_t j = 0; j < classes; j++) largest = fmax(largest, z[j]);
    for (size_t j = 0; j < classes; j++) sum += exp(z[j] - largest);
    for (size_t j = 0; j < classes; j++) {
        const double log_p = z[j] - largest - log(sum);
        loss -= share * t[j] * log_p;
        dz[j] = share * (exp(log_p) - t[j]);
    }
    return loss;
}

/* ---- The net ---- */

enum { DEEPEST = 64 };

/* All parameters lie in one array, every layer's weights and then every layer's biases. The
 * gradient and the optimizer's moments are laid out alike, so the update is one loop. */
typedef struct {
    int layers;
    size_t width[DEEPEST + 1]; /* of the inputs, each hidden layer and the outputs */
    size_t weight[DEEPEST], bias[DEEPEST], size; /* offsets in that array, and its length */
    /* Each is [rows, width[l]]. a[0] is the inputs, and a[layers] the outputs. */
    double *a[DEEPEST + 1], *slope[DEEPEST + 1], *delta[DEEPEST + 1];
} Mlp;

static double *new_doubles(size_t count) {
    double *zeros = calloc(count + 1, sizeof *zeros);
    if (!zeros) abort();
    return zeros;
}

/* Given the widths, works out the rest, with room for `rows` rows. */
static void mlp_open(Mlp *mlp, size_t rows) {
    for (int l = 0; l < mlp->layers; l++) {
        mlp->weight[l] = mlp->size;
        mlp->size += mlp->width[l + 1] * mlp->width[l];
    }
    for (int l = 0; l < mlp->layers; l++) {
        mlp->bias[l] = mlp->size;
        mlp->size += mlp->width[l + 1];
    }
    for (int l = 0; l <= mlp->layers; l++) {
        mlp->a[l] = new_doubles(3 * rows * mlp->width[l]);
        mlp->slope[l] = mlp->a[l] + rows * mlp->width[l];
        mlp->delta[l] = mlp->slope[l] + rows * mlp->width[l];
    }
}

static void mlp_close(Mlp *mlp) {
    for (int l = 0; l <= mlp->layers; l++) free(mlp->a[l]);
}

/* Replaces the z in a[l] by f(z), and writes slope[l]. The tests pass one that has the other
 * activations and dropout. */
typedef void (*Activate)(const Mlp *mlp, int l, size_t rows, const void *context);

/* From a[0] to a[layers]. It keeps every a and slope, as the way back needs them. */
static void mlp_forward(const Mlp *mlp, const double *params, size_t rows, Activate f,
                        const void *context) {
    for (int l = 0; l < mlp->layers; l++) {
        linear_forward(mlp->a[l + 1], mlp->a[l], params + mlp->weight[l], params + mlp->bias[l],
                       rows, mlp->width[l], mlp->width[l + 1]);
        if (l + 1 < mlp->layers) f(mlp, l + 1, rows, context);
    }
}

/* The chain rule, from delta[layers] down. It adds to `gradient`.
 *
 *     delta[l] = (delta[l + 1] W) * slope[l]        element by element */
static void mlp_backward(const Mlp *mlp, double *gradient, const double *params, size_t rows) {
    for (int l = mlp->layers - 1; l >= 0; l--) {
        const size_t in = mlp->width[l], out = mlp->width[l + 1];
        linear_gradient(gradient + mlp->weight[l], gradient + mlp->bias[l], mlp->delta[l + 1],
                        mlp->a[l], rows, in, out);
        if (l == 0) break; /* the inputs are not learnt */
        linear_backward(mlp->delta[l], mlp->delta[l + 1], params + mlp->weight[l], rows, in, out);
        for (size_t i = 0; i < rows * in; i++) mlp->delta[l][i] *= mlp->slope[l][i];
    }
}

/* ---- The update ---- */

/* The length of the whole gradient, taken as one vector. */
static double global_norm(const double *gradient, size_t n) {
    double squares = 0;
    for (size_t i = 0; i < n; i++) squares += gradient[i] * gradient[i];
    return sqrt(squares);
}

/* Shortens a gradient that is longer than `limit`, and keeps its direction. */
static void clip_gradient(double *gradient, size_t n, double norm, double limit) {
    const double factor = fmin(1, limit / (norm + 1e-6));
    for (size_t i = 0; i < n; i++) gradient[i] *= factor;
}

typedef struct {
    double lr, beta1, beta2, weight_decay;
    /* m and v start at zero, so at step t they fall short by these factors: 1 - beta^t. */
    double correction1, correction2;
} AdamW;

/* m is a running mean of the gradient, and v of its square. Dividing one by the other's root moves
 * every parameter at about the same pace, whatever its gradient's size. Weight decay shrinks the
 * parameter directly, and stays out of m and v. */
static void adamw_update(double *params, double *m, double *v, const double *gradient, size_t n,
                         AdamW adam) {
    for (size_t i = 0; i < n; i++) {
        m[i] = adam.beta1 * m[i] + (1 - adam.beta1) * gradient[i];
        v[i] = adam.beta2 * v[i] + (1 - adam.beta2) * gradient[i] * gradient[i];
        params[i] -= adam.lr * adam.weight_decay * params[i];
        params[i] -= adam.lr * (m[i] / adam.correction1) / (sqrt(v[i] / adam.correction2) + 1e-8);
    }
}

/* ---- Training: which arm of a spiral does a point lie on? ---- */
#ifndef WITHOUT_MAIN

enum { BATCH = 128, ARMS = 3, STEPS = 1000 };

/* In [-1, 1), from a linear congruential generator. */
static double uniform(void) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (double)(state >> 11) * 0x1p-52 - 1;
}

static void draw_batch(double *x /* [BATCH, 2] */, double t[BATCH][ARMS]) {
    for (size_t r = 0; r < BATCH; r++) {
        const double radius = 1.1 + uniform(), arm = (double)(r % ARMS);
        const double angle = 2 * acos(-1) * arm / ARMS + 3 * radius + 0.5 * uniform();
        x[2 * r] = radius * cos(angle);
        x[2 * r + 1] = radius * sin(angle);
        for (size_t j = 0; j < ARMS; j++) t[r][j] = j == r % ARMS;
    }
}

static void gelu_layer(const Mlp *mlp, int l, size_t rows, const void *context) {
    (void)context;
    for (size_t i = 0; i < rows * mlp->width[l]; i++)
        mlp->a[l][i] = gelu(mlp->a[l][i], &mlp->slope[l][i]);
}

int main(void) {
    Mlp mlp = {.layers = 3, .width = {2, 32, 32, ARMS}};
    mlp_open(&mlp, BATCH);
    const size_t n = mlp.size;
    double *params = new_doubles(4 * n), *gradient = params + n, *m = gradient + n, *v = m + n;
    for (int l = 0; l < mlp.layers; l++) /* within 1 / sqrt(in), so that sums keep their size */
        for (size_t i = 0; i < mlp.width[l + 1] * mlp.width[l]; i++)
            params[mlp.weight[l] + i] = uniform() / sqrt((double)mlp.width[l]);

    double loss = 0, t[BATCH][ARMS];
    for (int step = 1; step <= STEPS; step++) {
        draw_batch(mlp.a[0], t);
        mlp_forward(&mlp, params, BATCH, gelu_layer, NULL);
        loss = 0;
        for (size_t r = 0; r < BATCH; r++)
            loss += softmax_loss(mlp.delta[mlp.layers] + r * ARMS, mlp.a[mlp.layers] + r * ARMS,
                                 t[r], ARMS, 1.0 / BATCH);
        memset(gradient, 0, n * sizeof *gradient);
        mlp_backward(&mlp, gradient, params, BATCH);
        const double norm = global_norm(gradient, n);
        clip_gradient(gradient, n, norm, 1);
        adamw_update(params, m, v, gradient, n,
                     (AdamW){0.01, 0.9, 0.999, 0.01, 1 - pow(0.9, step), 1 - pow(0.999, step)});
        if (step == 1 || step % 100 == 0)
            printf("step %4d  loss %.4f  norm %.4f\n", step, loss, norm);
    }
    free(params);
    mlp_close(&mlp);
    return loss < 0.05 ? 0 : 1;
}

#endif
