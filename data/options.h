/* What the user may say about data. All zeros means "work it out". Column lists hold names or
 * 1-based numbers, separated by commas. */
#ifndef MLPC_DATA_OPTIONS_H
#define MLPC_DATA_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum { TASK_AUTO, TASK_CLASSIFY, TASK_REGRESS, TASK_MULTILABEL } Task;
typedef enum { HEADER_AUTO, HEADER_YES, HEADER_NO } Header;
typedef enum { DATES_AUTO, DATES_DAY_FIRST, DATES_MONTH_FIRST } DateOrder;

/* What the rows are read for. */
typedef enum { PURPOSE_TRAIN, PURPOSE_SCORE, PURPOSE_PREDICT } Purpose;

/* How a text file is to be read. */
typedef struct {
    const char *charset; /* any name that iconv knows; NULL is UTF-8 */
    char delimiter;
    char decimal; /* '.' or ',' */
    Header header;
    DateOrder dates;         /* of 01/02/2024 */
    const char *missing;     /* more spellings of a missing cell, separated by commas */
    const char *not_missing; /* markers such as NA that are words even without quotes */
    Purpose purpose;         /* not the user's to say: examples_stream sets it */
} Dialect;

enum { MAX_BINS = 256, MAX_FOURIER = 24, MAX_QUANTILES = 255 };

typedef struct {
    int count;
    double level[MAX_QUANTILES]; /* rising, between 0 and 1 */
} Quantiles;

typedef enum { REFIT_NO, REFIT_YES, REFIT_AUTO } Refit;

/* How a data set becomes training examples. */
typedef struct {
    const char *target, *ignore, *weight;
    const char *numbers, *categories, *dates; /* columns whose type is not to be guessed */
    const char *group, *time; /* columns that govern the split; "none" looks for no such order */
    const char *class_weights;
    Task task;
    int loss; /* 1 + a Loss of EACH_REGRESSION_LOSS */
    Quantiles quantiles;
    bool unscaled;    /* inputs and targets reach the net as they are */
    int outputs;      /* of a net that exists already: labels within 0..outputs-1 are its outputs */
    int bins;         /* for each number of a table; -1 is none */
    int fourier;      /* octaves of sines and cosines for each number */
    bool unsquashed;  /* a table's well-behaved numbers are only centred and scaled */
    bool unscreened;  /* rare categories stay, even if their column seems to tell nothing */
    bool folds;       /* no rows are held out, as they are to be dealt into folds */
    Refit refit;      /* whether a second training will take in the held-out rows */
    int32_t sample;   /* the most rows to use; 0 is all */
    double val_split; /* the share of rows held out; 0 is none, and below 0 chooses by the size */
    uint64_t seed;
} DataOptions;

static inline bool names_column(const char *option) {
    return option && strcmp(option, "none") != 0;
}

#endif
