/* libmlpc trains multilayer perceptrons and predicts with them. docs/library.md is its manual.
 *
 * A call that fails returns a status, leaves its message in mlpc_error() and sets the handle that
 * it was to make to NULL. A negative count, or NULL where it is not said to be allowed, gives
 * MLPC_USAGE. Calls with no status take a NULL handle. Data sets and models never change, so
 * threads may share them; any other handle serves one thread at a time. Arrays are row-major. */
#ifndef MLPC_H
#define MLPC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define MLPC_VERSION "0.2.0"

typedef enum {
    MLPC_OK,
    MLPC_USAGE,    /* a wrong call or setting */
    MLPC_DATA,     /* a file's contents are wrong or past a limit */
    MLPC_IO,       /* the system refused a read or a write */
    MLPC_MEMORY,   /* host or device memory ran out */
    MLPC_DEVICE,   /* the GPU, one of its libraries or another rank failed */
    MLPC_DIVERGED, /* training left the finite numbers */
} mlpc_status;

/* The message of this thread's last failure. */
const char *mlpc_error(void);
const char *mlpc_version(void);
/* The back ends built in: "cpu" or "cpu, cuda". */
const char *mlpc_backends(void);
/* For memory that a call has allocated for the caller. Takes NULL. */
void mlpc_free(void *memory);

/* ---- Settings: the command's options, under the same names. Where a call takes settings, NULL
 * stands for none, and the call keeps no pointer to them. ---- */

typedef struct mlpc_settings mlpc_settings;

mlpc_status mlpc_settings_new(mlpc_settings **settings);
void mlpc_settings_free(mlpc_settings *settings);

/* mlpc_set(settings, "hidden", "256,128"). A switch such as "plain" takes "yes" or "no". Each value
 * of "sweep" adds to the earlier ones. */
mlpc_status mlpc_set(mlpc_settings *settings, const char *name, const char *value);
/* NULL when it is not set. */
const char *mlpc_get(const mlpc_settings *settings, const char *name);

/* Receives whole lines for the user, such as how each column was read. */
typedef void (*mlpc_log)(const char *lines, void *context);
void mlpc_set_log(mlpc_settings *settings, mlpc_log log, void *context);

enum {
    MLPC_FOR_TRAIN = 1,
    MLPC_FOR_PREDICT = 2,
    MLPC_FOR_EVAL = 4,
    MLPC_FOR_EXPORT = 8,
    MLPC_FOR_INFO = 16,
    MLPC_FOR_BENCH = 32,
};

typedef struct {
    const char *name;
    const char *value; /* what it takes, such as "N" or "adamw|sgd"; NULL for a switch */
    const char *help;
    unsigned commands; /* MLPC_FOR_ bits */
} mlpc_option;

/* Lists the settings from index 0; NULL past the last. */
const mlpc_option *mlpc_option_at(int index);

/* ---- Data sets. Where a call takes data, NULL stands for the files in its settings. ---- */

typedef struct mlpc_data mlpc_data;
typedef struct mlpc_model mlpc_model;

typedef enum {
    MLPC_FLOAT,
    MLPC_DOUBLE,
    MLPC_UINT8,
    MLPC_INT32,
    MLPC_INT64,
    MLPC_INT8,
    MLPC_INT16,
    MLPC_UINT16,
    MLPC_UINT32,
    MLPC_UINT64,
    MLPC_HALF,
} mlpc_type;

typedef struct {
    const void *values; /* [rows, columns] */
    mlpc_type type;
    int columns;
} mlpc_array;

/* Borrows the values, which must outlive the data set. `targets` may be NULL. */
mlpc_status mlpc_data_from_arrays(mlpc_data **data, size_t rows, const mlpc_array *inputs,
                                  const mlpc_array *targets);
/* IDX, NPY, CSV, TSV or LIBSVM, plain or gzip. `labels` may be NULL. */
mlpc_status mlpc_data_load(mlpc_data **data, const char *path, const char *labels,
                           const mlpc_settings *settings);
void mlpc_data_free(mlpc_data *data);

struct ArrowArrayStream; /* of Arrow's C stream interface */

/* A table in memory: a stream of record batches, or else an array, in which NaN is missing. */
typedef struct {
    struct ArrowArrayStream *stream;
    mlpc_array array;
    size_t rows; /* the array's */
} mlpc_table;

/* Gives what the same rows in a CSV file would. It reads each stream to its end, and the caller
 * releases it. An array must outlive the data set. `targets` may hold named weights too, or be
 * NULL. `model` is the one that the rows are meant for, whose "missing" then applies, or NULL. */
mlpc_status mlpc_data_from_tables(mlpc_data **data, const mlpc_table *inputs,
                                  const mlpc_table *targets, const mlpc_model *model,
                                  const mlpc_settings *settings);

/* ---- Models ---- */

/* `path` is a model file or a run's folder. A bare PyTorch state_dict needs "activation" set. With
 * "device" set to cuda, the model predicts on the GPU. */
mlpc_status mlpc_model_load(mlpc_model **model, const char *path, const mlpc_settings *settings);
mlpc_status mlpc_model_save(const mlpc_model *model, const char *path, bool overwrite);
/* Writes `path`, which ends in ".c", and the ".h" beside it. */
mlpc_status mlpc_model_export(const mlpc_model *model, const char *path, bool overwrite);
void mlpc_model_free(mlpc_model *model);

/* What mlpc_model_save would write. Give it to mlpc_free. */
mlpc_status mlpc_model_to_bytes(const mlpc_model *model, void **bytes, size_t *size);
/* As mlpc_model_load. The model keeps no pointer to the bytes. */
mlpc_status mlpc_model_from_bytes(mlpc_model **model, const void *bytes, size_t size,
                                  const mlpc_settings *settings);

typedef struct {
    bool classify;     /* into one of several classes */
    int inputs;        /* the columns that it reads, before they are encoded */
    int outputs;       /* classes, or targets times quantiles */
    int digits;        /* the significant digits that printing an output should keep */
    size_t parameters; /* of all members together */
    bool multilabel;   /* each output is the probability of a label of its own */
    int targets;       /* a classifier has one */
    int quantiles;     /* of each target in turn, rising; 0 if the model predicts none */
    int central;       /* among those, the index of the nearest to the median; otherwise 0 */
    int members;       /* the nets whose predictions it averages */
} mlpc_shape;

mlpc_shape mlpc_model_shape(const mlpc_model *model);
/* Sends the layers and the columns to `log`. */
mlpc_status mlpc_model_describe(const mlpc_model *model, mlpc_log log, void *context);

/* Names last as long as the model, and are NULL for an index that is out of range. */
const char *mlpc_input_name(const mlpc_model *model, int input);
const char *mlpc_output_name(const mlpc_model *model, int output); /* a class or a target */
const char *mlpc_target_name(const mlpc_model *model, int target); /* a classifier has one */
/* How a multilabel model's target spells that a row lacks or has the label, such as no and yes. */
const char *mlpc_label_name(const mlpc_model *model, int target, bool present);
/* The value that stands for a category in mlpc_predict's rows; -1 if the model never saw it. */
int mlpc_category(const mlpc_model *model, int input, const char *name);

/* One member of a model. */
typedef struct {
    int layers;
    const char *activation; /* after each layer but the last */
    double share;           /* its weight in the mean, from 0 to 1 */
    int inputs_of;          /* the first member that makes the same inputs, which may be itself */
} mlpc_net;

/* Computes weight x + bias. The pointers last as long as the model. */
typedef struct {
    int inputs, outputs;
    const float *weight; /* [outputs, inputs], with `stride` floats from one row to the next */
    int stride;
    const float *bias; /* [outputs] */
} mlpc_layer;

mlpc_status mlpc_model_net(const mlpc_model *model, int member, mlpc_net *net);
mlpc_status mlpc_model_layer(const mlpc_model *model, int member, int index, mlpc_layer *layer);
/* The JSON that docs/export.md describes. Give it to mlpc_free. */
mlpc_status mlpc_model_encoding(const mlpc_model *model, int member, char **json);

/* Rows hold numbers as they were in training, dates as days since 1970, times of day as days since
 * midnight, and NaN where missing. Outputs are probabilities, or targets in their units. */
mlpc_status mlpc_predict(const mlpc_model *model, float *y /* [rows, outputs] */,
                         const float *x /* [rows, inputs] */, size_t rows);
mlpc_status mlpc_predict_double(const mlpc_model *model, double *y, const double *x, size_t rows);

/* Turns a data set, or a whole file, into mlpc_predict_double's rows. Give them to mlpc_free. */
mlpc_status mlpc_input_rows(const mlpc_model *model, const mlpc_data *data,
                            const mlpc_settings *settings, double **x, size_t *rows);

/* For each row, the gradient of dot(dy, y) by x, where y is what mlpc_predict gives. */
mlpc_status mlpc_input_gradient(const mlpc_model *model, float *dx /* [rows, inputs] */,
                                const float *x, const float *dy /* [rows, outputs] */, size_t rows);

/* Some consecutive rows' predictions, valid until the sink returns. */
typedef struct {
    size_t rows;
    const double *outputs; /* [rows, outputs] */
    const int *classes;    /* [rows]: a classifier's likeliest; otherwise -1 */
    const double *truth;   /* when scoring: classes [rows], or targets [rows, targets] */
    const double *weights; /* when scoring: [rows] */
    /* Out of fold, and otherwise NULL: each row's place in the data, and its fold, both from 0. */
    const int64_t *places;
    const int *folds;
} mlpc_predictions;

/* Any status but MLPC_OK ends the call that was given the sink, which returns that status. */
typedef mlpc_status (*mlpc_sink)(const mlpc_predictions *predictions, void *context);

/* Matches columns by name. A file is streamed, in bounded memory. With a NULL sink, this only
 * checks that every row can be predicted. */
mlpc_status mlpc_predict_data(const mlpc_model *model, const mlpc_data *data,
                              const mlpc_settings *settings, mlpc_sink sink, void *context);

/* The same for a table in memory, which it reads as mlpc_data_from_tables would, but in pieces. */
mlpc_status mlpc_predict_table(const mlpc_model *model, const mlpc_table *table,
                               const mlpc_settings *settings, mlpc_sink sink, void *context);

/* Columns of the data beside some rows' predictions, valid until the sink returns. */
typedef struct {
    int columns;
    const char *const *names; /* [columns]: from the header, or else as "with" has them */
    const char *const *cells; /* [rows, columns], as the file spells them; "" where missing */
} mlpc_copies;

typedef mlpc_status (*mlpc_copying_sink)(const mlpc_predictions *predictions,
                                         const mlpc_copies *copies, void *context);

/* mlpc_predict_data, for a sink that also gets the columns that "with" names, if any. */
mlpc_status mlpc_predict_with(const mlpc_model *model, const mlpc_data *data,
                              const mlpc_settings *settings, mlpc_copying_sink sink, void *context);

/* Means over the rows, by their weights if the model and the data have any. What does not apply to
 * the model is NaN. */
typedef struct {
    int64_t rows;
    double loss;          /* the model's own, on the scaled targets */
    double accuracy;      /* the share of classes, or of labels, that are right */
    double rmse, r2, mae; /* of the central quantile, if any; r2 is over the targets that vary */
    double pinball;       /* of quantiles, in the targets' units */
    double coverage;      /* the share of targets from the lowest quantile to the highest */
    const char *measure;  /* what suits the loss: "accuracy", "rmse", "mae" or "pinball" */
    double value;         /* that field's */
} mlpc_score;

mlpc_status mlpc_evaluate(const mlpc_model *model, const mlpc_data *data,
                          const mlpc_settings *settings, mlpc_score *score);

/* ---- Scores in full. docs/scores.md defines them. ---- */

/* Gathers scored rows, in bounded memory. Its parts are a model's targets, or a classifier's
 * classes, each against the rest. Of two classes, only the second is a part. */
typedef struct mlpc_scorecard mlpc_scorecard;

/* The model must outlive the card. */
mlpc_status mlpc_scorecard_new(mlpc_scorecard **card, const mlpc_model *model);
void mlpc_scorecard_free(mlpc_scorecard *card);
int mlpc_scorecard_parts(const mlpc_scorecard *card);

/* An mlpc_sink whose context is a card, as for mlpc_run_score. It needs truth and weights. */
mlpc_status mlpc_scorecard_add(const mlpc_predictions *predictions, void *card);

/* Rows count by their weights. What does not apply, or the rows leave undefined, is NaN. */
typedef struct {
    const char *name; /* of the target or the class; NULL for the whole */
    double log_loss;
    double constant_log_loss; /* of always answering with these rows' own shares */
    double auc, average_precision;
    double f1, precision, recall; /* of the likeliest class, or of labels above 0.5 */
    double share;                 /* of the rows that have the class or the label */
    double rmse, mae, r2;
    bool binned; /* whether there were too many probabilities to rank them one by one */
} mlpc_measures;

enum { MLPC_WHOLE = -1 }; /* in place of a part */

/* The whole's are means over the parts that have them. */
mlpc_status mlpc_scorecard_measures(mlpc_scorecard *card, int part, mlpc_measures *measures);

typedef enum {
    MLPC_ROC,         /* the true positive rate by the false positive rate */
    MLPC_CALIBRATION, /* the share that is positive by the mean probability, in groups of rows */
} mlpc_curve_kind;

enum { MLPC_CURVE_POINTS = 256 };

typedef struct {
    int points; /* 0 for a regression, and where the rows leave the curve undefined */
    double x[MLPC_CURVE_POINTS], y[MLPC_CURVE_POINTS];
} mlpc_curve;

/* The whole's pools the probabilities of all the parts. */
mlpc_status mlpc_scorecard_curve(const mlpc_scorecard *card, int part, mlpc_curve_kind kind,
                                 mlpc_curve *curve);

/* How much worse a model scores when one of its inputs is shuffled among the rows. */
typedef struct {
    int input;    /* as mlpc_input_name takes it */
    double loss;  /* the rise in mlpc_score.loss */
    double value; /* in mlpc_score.value: the fall in accuracy, or the rise in an error */
    int64_t rows; /* that were shuffled: all of them, or a sample */
} mlpc_importance;

/* mlpc_evaluate, which in the same pass adds the rows to `card`, and fills `importance` from the
 * largest rise in the loss to the least. Either may be NULL. */
mlpc_status mlpc_evaluate_fully(const mlpc_model *model, const mlpc_data *data,
                                const mlpc_settings *settings, mlpc_score *score,
                                mlpc_scorecard *card, mlpc_importance *importance /* [inputs] */);

/* ---- Training on a data set ---- */

typedef struct mlpc_run mlpc_run;

/* Chooses what the settings leave open and starts the device. With "out" or "resume" set, the run
 * keeps its files in that folder; otherwise it writes nothing. The data must outlive the run. */
mlpc_status mlpc_run_open(mlpc_run **run, const mlpc_data *data, const mlpc_data *validation,
                          const mlpc_settings *settings);
void mlpc_run_free(mlpc_run *run);

/* With several members, steps are means over the members, losses are the leading member's, and
 * `skipped` and `rows` are sums. */
typedef struct {
    int64_t step, steps, steps_per_epoch;
    int64_t train_rows, val_rows;
    int64_t skipped;        /* steps whose gradient was not finite */
    double loss;            /* the mean over the current epoch so far */
    int64_t validated_step; /* when the next two were measured; 0 before the first validation */
    double val_loss, val_accuracy;
    int64_t kept_step; /* whose weights mlpc_run_model gives */
    bool finished;
    int64_t rows;                                     /* trained on since mlpc_run_open */
    double seconds;                                   /* spent on those rows, validation included */
    const char *device, *precision, *path, *declined; /* last as long as the run */
    int members, training, dropped; /* in all; those begun and not finished; those that diverged */
    int candidates;                 /* the points of a sweep, or the recipes tried; otherwise 0 */
    const char *contest;            /* among those: "sweep", "race" or "ensemble"; otherwise "" */
    const char *stage;              /* "race", "train" or "refit"; each counts its steps from 0 */
} mlpc_progress;

/* Called several times a second, after each validation of a lone net, and with `finished` set once
 * the model is saved. Returning false stops the run after a checkpoint; mlpc_train then returns
 * MLPC_OK, and may be called again to go on. */
typedef bool (*mlpc_callback)(const mlpc_progress *progress, void *context);

mlpc_status mlpc_train(mlpc_run *run, mlpc_callback callback /* or NULL */, void *context);
mlpc_progress mlpc_run_progress(const mlpc_run *run);

/* A new model with the best weights so far, or the latest where there is no validation. Several
 * members give one only once they have finished: their mean, or in a sweep the best candidate's. */
mlpc_status mlpc_run_model(const mlpc_run *run, mlpc_model **model);

typedef struct {
    mlpc_score score;
    bool held_out;     /* whether the rows are validation rows, and not training rows */
    double baseline;   /* score.measure, of the best prediction that is the same for all rows */
    bool chose_epochs; /* whether those rows also chose the kept epochs, which flatters the score */
    int folds;         /* if the score is out of fold, how many it covers; otherwise 0 */
    double spread;     /* the standard deviation of score.value among those folds */
    const char *split; /* how the rows were held out: "random", "group" or "time"; otherwise "" */
    bool refitted;     /* whether the model was then trained again, on those rows too */
} mlpc_summary;

/* Scores a model of this run on the validation rows, or else the training rows; on an even sample
 * of them where all would take long. `sink` may be NULL. With "folds" set, each row is predicted by
 * the members that did not train on it, and `sink` gets them all at once. */
mlpc_status mlpc_run_score(const mlpc_run *run, const mlpc_model *model, mlpc_summary *summary,
                           mlpc_sink sink, void *context);

/* One of the nets that "members", "folds" and "sweep" ask for. Texts last as long as the run,
 * or in a race until that ends. */
typedef struct {
    int candidate, fold; /* from 0; the fold is -1 where there are none */
    int64_t seed, step, kept_step;
    double loss;                   /* the mean over its last epoch */
    double val_loss, val_accuracy; /* at the kept step; NaN where they do not apply */
    const char *failure;           /* why it was dropped, or NULL */
} mlpc_member;

mlpc_status mlpc_run_member(const mlpc_run *run, int index, mlpc_member *member);

/* One point of a finished sweep, or one recipe of a race or an ensemble. */
typedef struct {
    const char *flags; /* with the run's own, less any sweep or race, these train it again */
    int place;         /* from 0, which is the one that was kept */
    bool by_loss;      /* whether places go by score.loss, and not by score.value */
    int members, dropped;
    mlpc_score score; /* of its members' mean, as mlpc_run_score's; no rows if it has no score */
    double spread;    /* as in mlpc_summary, or NaN */
    double share;     /* its weight in the model, from 0 to 1 */
    double done;      /* the share of its steps that it took; a race stops its losers early */
} mlpc_candidate;

mlpc_status mlpc_run_candidate(const mlpc_run *run, int index, mlpc_candidate *candidate);

/* A setting as the run has it, whether given or chosen; NULL if it has none. A sweep gives its best
 * point's, and an ensemble those of the recipe with the largest share. It lasts until the next
 * mlpc_train. */
const char *mlpc_run_get(const mlpc_run *run, const char *name);

/* One line of metrics.jsonl: a training step, or a validation after it. */
typedef struct {
    int member;
    bool validation;
    int64_t step;
    double loss;
    double grad_norm, lr; /* of a step; otherwise NaN */
    double accuracy;      /* of a classifier's validation; otherwise NaN */
} mlpc_record;

/* Lists what has been logged since mlpc_run_open, from index 0; false past the last. */
bool mlpc_run_record(const mlpc_run *run, size_t index, mlpc_record *record);

/* Writes a file whole or not at all, as the library does its own. */
typedef mlpc_status (*mlpc_writer)(FILE *stream, void *context);
mlpc_status mlpc_write_file(const char *path, bool overwrite, mlpc_writer write, void *context);

/* ---- One run shared by several processes, its ranks. Each makes the same calls of mlpc_run_open,
 * mlpc_train, mlpc_run_free and mlpc_ranks_free. A failure on any rank fails them all, and any
 * rank's callback may stop them all. Only rank 0 logs and writes. ---- */

typedef struct mlpc_ranks mlpc_ranks;

/* Called before a call into MPI, NCCL or CUDA that the library cannot interrupt, and with 0 and
 * NULL after it. If `seconds` pass in between, the only way out is to end the process. May be NULL.
 */
typedef void (*mlpc_watch)(double seconds, const char *what);

/* Joins, through MPI, the processes that mpirun or srun started; gives NULL if there are no others.
 * MPI then lasts until the process exits, so a program may join again. Both calls read "timeout".
 */
mlpc_status mlpc_join_launcher(mlpc_ranks **ranks, const mlpc_settings *settings, mlpc_watch watch);
/* sockets[r] is a connected stream socket to rank r, which must stay open until the ranks are
 * freed. */
mlpc_status mlpc_join_sockets(mlpc_ranks **ranks, int rank, int count, const int *sockets,
                              const mlpc_settings *settings, mlpc_watch watch);
void mlpc_ranks_free(mlpc_ranks *ranks);

/* Runs opened with these settings are shared. The ranks must outlive them. */
void mlpc_set_ranks(mlpc_settings *settings, mlpc_ranks *ranks);
/* 0 for NULL. */
int mlpc_rank(const mlpc_ranks *ranks);
/* Whether a rank failed to answer. Each then has its own message, and can only free what it holds.
 */
bool mlpc_ranks_lost(const mlpc_ranks *ranks);

/* ---- Training on batches that the caller makes as it goes ---- */

typedef struct mlpc_learner mlpc_learner;

/* Inputs and targets reach the net as they are. "batch" is the most rows in a step, and "task" is
 * regress unless set. The rate is constant unless "schedule" and "steps" are set. `outputs` counts
 * classes or targets; "quantiles" gives the model that many outputs for each target. */
mlpc_status mlpc_learner_open(mlpc_learner **learner, int inputs, int outputs,
                              const mlpc_settings *settings);
void mlpc_learner_free(mlpc_learner *learner);

/* One step on host memory. `y` is int32_t classes [rows] or float targets [rows, outputs]. `loss`
 * may be NULL; it gets NaN if the gradient was not finite, in which case no weight changed. */
mlpc_status mlpc_learner_step(mlpc_learner *learner, const float *x /* [rows, inputs] */,
                              const void *y, int rows, float *loss);

/* The same step on the GPU's memory, for a learner whose "device" is cuda. It joins `stream`, a
 * cudaStream_t, as a kernel would, and the call returns without waiting for it. */
mlpc_status mlpc_learner_queue(mlpc_learner *learner, const float *x, const void *y, int rows,
                               void *stream);

/* The same three calls, for rows whose losses are multiplied by `weights`, as they are given. */
mlpc_status mlpc_learner_open_weighted(mlpc_learner **learner, int inputs, int outputs,
                                       const mlpc_settings *settings);
mlpc_status mlpc_learner_step_weighted(mlpc_learner *learner, const float *x, const void *y,
                                       const float *weights /* [rows] */, int rows, float *loss);
mlpc_status mlpc_learner_queue_weighted(mlpc_learner *learner, const float *x, const void *y,
                                        const float *weights, int rows, void *stream);

/* Waits for the queued steps, reports what went wrong in them, and gives the last step's loss. */
mlpc_status mlpc_learner_wait(mlpc_learner *learner, float *loss);

/* A new model with the current weights, after waiting as mlpc_learner_wait does. */
mlpc_status mlpc_learner_model(mlpc_learner *learner, mlpc_model **model);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
