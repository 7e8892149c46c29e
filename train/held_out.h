/* Candidates' predictions of the same held-out rows, on one scale of loss whatever each was trained
 * for, and the blend of them that does best. */
#ifndef MLPC_TRAIN_HELD_OUT_H
#define MLPC_TRAIN_HELD_OUT_H

#include "mlpc.h"
#include "train/member.h"

typedef struct {
    const Training *judge; /* whose loss, targets' scales and class weights count */
    size_t arrived, every; /* only one row in `every` is kept */
    size_t rows, width;
    double *predicted;       /* [rows, width]; of a classifier, only the true class's probability */
    double *truth;           /* [rows, targets] */
    double *weights, weight; /* [rows], and their sum */
    /* Scratch: a row's predictions, and the outputs that would give them. */
    double *mixed;
    float *outputs;
} HeldOut;

/* For at most `rows`. Free it after a failure too. */
Status held_out_open(HeldOut *held_out, const Training *judge, size_t rows);
void held_out_free(HeldOut *held_out);

/* A sink, whose context is the HeldOut. */
mlpc_status held_out_receive(const mlpc_predictions *batch, void *context);

double held_out_loss(const HeldOut *held_out);
/* The standard error of the difference between two losses. */
double held_out_error(const HeldOut *a, const HeldOut *b);

/* Greedy ensemble selection (Caruana et al. 2004): each of a few picks goes to the candidate that
 * lowers the blend's loss most. Only those with as many rows as `best` take part. */
Status held_out_blend(double *shares, const HeldOut *all, int count, int best);

#endif
