/* A model of one or more members, whose predictions are averaged, and the file that holds it. */
#ifndef MLPC_MODEL_ENSEMBLE_H
#define MLPC_MODEL_ENSEMBLE_H

#include "model/model.h"

/* Members may differ in their nets, their losses and how they encode and scale. They read the same
 * columns as the same types, and their outputs mean the same. The first speaks for all where only
 * one can: it gives the loss that scores report, and the column of weights. */
typedef struct {
    int count;
    Model *members;
    double *weights; /* [count], positive and of any sum; NULL if all are equal */
} Ensemble;

static inline double ensemble_weight(const Ensemble *ensemble, int member) {
    return ensemble->weights ? ensemble->weights[member] : 1;
}

/* These three take an ensemble that only borrows what it points to, and refuse one whose members do
 * not fit together. Features that several members have in common are stored, or copied, once. An
 * ensemble of one is saved as model_write does it. Free the copy even if that fails. */
Status ensemble_save(const Ensemble *ensemble, const char *path, bool overwrite);
/* The caller frees the bytes. */
Status ensemble_to_bytes(const Ensemble *ensemble, char **bytes, size_t *size);
Status ensemble_copy(Ensemble *copy, const Ensemble *ensemble);

/* Whether this is a model file of several members, which ensemble_read takes. */
bool ensemble_is_file(const TensorFile *file);
/* Free the ensemble even if this fails. */
Status ensemble_read(Ensemble *ensemble, TensorFile *file);

/* For one that owns its members. */
void ensemble_free(Ensemble *ensemble);

/* The first member that makes the same inputs as this one, which may be itself. */
int ensemble_first_alike(const Ensemble *ensemble, int member);

/* How the names of a member's tensors start in a file of several: "members.3." and then `rest`. */
typedef struct {
    char chars[32];
} TensorPrefix;
TensorPrefix member_prefix(int member, const char *rest);

#endif
