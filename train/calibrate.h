/* Makes a trained net's probabilities and totals true, by changing only its last layer. */
#ifndef MLPC_TRAIN_CALIBRATE_H
#define MLPC_TRAIN_CALIBRATE_H

#include "train/member.h"

/* Scales a classifier's logits to fit its validation rows best (temperature scaling). Then shifts
 * the biases so that predictions of a mean or a probability add up to the training rows' targets.
 */
Status calibrate(Member *member);

#endif
