/* The chain rule through an encoding, on either side of the net. */
#ifndef MLPC_MODEL_GRADIENT_H
#define MLPC_MODEL_GRADIENT_H

#include "data/encode/encoding.h"

/* Replaces the net's outputs by their gradient, given that by what encoding_decode makes of them.
 */
void decode_backward(const Encoding *encoding, float *outputs, const float *d_decoded,
                     double *scratch /* [2, outputs] */);

/* From the gradient by the net's inputs to the gradient by the values that code_apply was given.
 * Adds `share` of that to `d_values`. A category and a missing value get 0. */
void encode_backward(const Encoding *encoding, double *d_values /* [features] */, double share,
                     const float *d_inputs, const float *inputs, const double *values);

#endif
