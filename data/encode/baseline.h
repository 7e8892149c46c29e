/* What can be had without training, to compare a run with. */
#ifndef MLPC_DATA_ENCODE_BASELINE_H
#define MLPC_DATA_ENCODE_BASELINE_H

#include "data/encode/training.h"

/* The encoding's measure, on the validation rows or else the training rows, of always giving what
 * suits the training rows best: their commonest class or labels, mean, median or quantiles. */
Status training_baseline(const Training *training, double *score);

/* How large a loss an untrained net could show over `batch` or more of the examples, from their
 * targets and weights alone. One batch is no guide to that if some rows are wild or heavy. */
Status untrained_loss(const Examples *examples, int batch, double *loss);

#endif
