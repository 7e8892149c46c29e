/* Makes a trained net's probabilities, intervals and totals true, by changing only its last layer.
 */
#ifndef MLPC_TRAIN_CALIBRATE_H
#define MLPC_TRAIN_CALIBRATE_H

#include "train/member.h"

/* Scales a classifier's logits (temperature scaling), or the distances of quantiles from their
 * median, to fit the validation rows best. Then shifts the biases so that predictions of a mean or
 * a probability add up to the training rows' targets. */
Status calibrate(Member *member);

#endif
