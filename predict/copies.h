/* Hands columns of the data to a sink beside their rows' predictions, as the file spells them. */
#ifndef MLPC_PREDICT_COPIES_H
#define MLPC_PREDICT_COPIES_H

#include "predict/score.h"

typedef struct Copier Copier;

/* `columns` is a list of names or numbers, or NULL. Free the copier after a failure too. */
Status copier_open(Copier **copier, const char *columns, int outputs, mlpc_copying_sink sink,
                   void *context);
/* Takes NULL. */
void copier_free(Copier *copier);

/* For score_data without a score, which predicts every row. */
Receiver copier_receiver(Copier *copier);

#endif
