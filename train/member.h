/* A member is one net of a run, with its own seed, rows and progress. A lone net is a run of one.
 *
 *     run -+- candidate (a recipe, or a sweep's point) -+- member (one seed, on one fold)
 *          |                                            +- member
 *          +- candidate ...
 */
#ifndef MLPC_TRAIN_MEMBER_H
#define MLPC_TRAIN_MEMBER_H

#include "data/encode/folds.h"
#include "model/model.h"
#include "train/settings/settings.h"

/* The data through one encoding. Candidates that encode alike share one. */
typedef struct {
    Training training;
    Folds folds; /* under --folds */
    /* How many a member trains and validates on. With folds, the fewest of any. */
    int32_t rows[SPLITS];
} RowSet;

typedef struct Member Member;

typedef struct {
    Settings *settings; /* complete; those of a lone net are the run's own */
    Text flags;         /* what sets it apart in a sweep, a race or an ensemble */
    RowSet *rows;
    Plan plan;
    double untrained_loss; /* on its training rows */
    Member *members;
    int count;

    /* Once the members have been judged. */
    mlpc_summary summary;
    int place;
    double handicap; /* added to its loss for its place */
    double share;    /* of the model */
} Candidate;

/* Where a member stands. Every field is eight bytes and finite. */
typedef struct {
    int64_t step, steps, steps_per_epoch; /* taken; planned */
    int64_t skipped, skipped_in_a_row;
    double first_loss;
    double epoch_loss; /* summed over `epoch_rows`, which leaves out skipped steps */
    int64_t epoch_rows;
    int64_t validated_step;
    double val_loss, val_accuracy;
    int64_t best_step; /* 0 while there is none */
    double best_loss, best_accuracy;
    int64_t stale_epochs; /* validations since the best */
    int64_t retired;      /* whether it fell behind in a race */
    int64_t polished;     /* whether its weights have had their last touches */
    double logit_factor;  /* of its calibration, for quantiles too; 0 if it has none */
    int64_t undone;       /* whether it went back to the weights of --init, or of its trial */
    /* A refit starts again from step 0, on all rows, for about as long as the trial before it took
     * to be best. The figures of validation stay the trial's. These two are 0 until then. */
    int64_t trial_step, trial_steps;
} Position;

/* Only the host has this state: the weights of --init, or those of the trial after a refit. */
enum { STATE_EARLIER = STATE_KEPT + 1 };
enum { MEMBER_STATES = STATE_EARLIER + 1, FAILURE_BYTES = 160 };

struct Member {
    /* What a checkpoint holds. */
    Position at;
    char failure[FAILURE_BYTES]; /* why it was dropped; empty if it was not */
    Net net;
    /* The host's copies, which are stale while it has a seat. NULL stands for first weights that
     * are yet to be drawn, moments of zero, or no kept weights. */
    float *state[MEMBER_STATES];

    const Candidate *candidate;
    const Fold *fold; /* or NULL */
    int64_t seed;
    double untrained_loss; /* with the first step's loss, what divergence is measured against */
    int64_t pause;         /* the step after which it waits for a race's verdict; 0 if none */
    int group, rank;
    bool waiting;  /* for a seat on this rank */
    bool moved;    /* the other ranks lack its latest position */
    bool unshared; /* they lack its latest weights */
    bool reported; /* the user has been told that it was dropped */
    int64_t rows_trained, saved_step;
};

static inline bool member_dropped(const Member *member) { return member->failure[0]; }

/* A position holds FLT_MAX for a loss that was not finite. */
static inline double bounded(double loss) { return loss < FLT_MAX ? loss : FLT_MAX; }
static inline double unbounded(double loss) { return loss < FLT_MAX ? loss : INFINITY; }

/* The mean over its current epoch so far. */
double member_loss(const Member *member);

static inline bool member_is_refit(const Member *member) { return member->at.trial_step; }

/* What its steps index, and the stretch of that which its training leaves out. */
const Examples *member_examples(const Member *member, Split split);
Stretch member_gap(const Member *member);
int32_t member_training_rows(const Member *member);
int32_t member_validation_rows(const Member *member);

/* Sets its steps and its untrained loss, from its rows and its candidate. */
Status member_plan(Member *member);
/* Its candidate's, over the length of its trial's schedule or of its refit's. */
Optim member_optim(const Member *member, bool refit);
/* The step after which it stops, at least for now. */
int64_t member_last_step(const Member *member);

/* Under --checkpoint-every. */
bool member_checkpoint_due(const Member *member);
bool member_validation_due(const Member *member);
bool member_has_work(const Member *member);
bool member_is_paused(const Member *member);
/* Whether its best weights are kept apart from its latest. */
bool member_keeps_best(const Member *member);
/* The step whose weights it would end with now. */
int64_t member_kept_step(const Member *member);

/* Its rows and its encoding, which are its fold's if it has one. */
const Training *member_training(const Member *member);
/* Its best weights, or else its latest. The model borrows them. */
Model member_model(const Member *member, const Encoding *encoding);

/* The same, but of the weights that never trained on its validation rows. */
Model member_trial_model(const Member *member, const Encoding *encoding);

/* Until the refit ends, the trial's weights stay the kept ones. */
Status member_begin_refit(Member *member);
void member_end_refit(Member *member);
/* Ends a refit that has diverged, with the trial's weights. */
void member_undo_refit(Member *member);

/* Draws its first weights, unless it has weights. */
Status member_draw_weights(Member *member);

/* Copies it into a seat, and back. Reading fails with STATUS_DIVERGED if a value is not finite. */
Status member_write(const Member *member, Backend *backend, int seat, bool seat_was_used);
Status member_read(Member *member, Backend *backend, int seat, bool with_moments);

/* Frees all but the weights that it ends with, which become its STATE_PARAMS, and its earlier
 * ones. */
void member_shed(Member *member);
/* Records the thread's last error as the reason, and frees its weights. */
void member_drop(Member *member);
void member_free(Member *member);

#endif
