/* The table of settings, which serves parsing, --help and checkpoints. */
#ifndef MLPC_TRAIN_SETTINGS_OPTIONS_H
#define MLPC_TRAIN_SETTINGS_OPTIONS_H

#include "train/settings/fields.h"

typedef enum {
    KIND_MARK,   /* has no field: the command reads its text */
    KIND_TEXT,   /* const char * */
    KIND_LIST,   /* const char *: each value that was set, with LIST_SEPARATOR between them */
    KIND_PATH,   /* const char * */
    KIND_BOOL,   /* bool */
    KIND_CHOICE, /* an enum in the order of `about.value`, "a|b|c" */
    KIND_CHAR,   /* char */
    KIND_INT,    /* int */
    KIND_LONG,   /* int64_t */
    KIND_REAL,   /* double */
    KIND_PAIR,   /* double[2] */
    KIND_WIDTHS, /* Widths */
    KIND_LEVELS, /* Quantiles */
} OptionKind;

typedef enum {
    ROLE_RECIPE, /* stored, fixed once the run starts, and printed */
    ROLE_FIXED,  /* stored, and fixed once the run starts */
    ROLE_FREE,   /* stored, and may change on a resume */
    ROLE_CALL,   /* not stored */
} OptionRole;

#define LIST_SEPARATOR ";"

typedef enum {
    SWEEP_IF_RECIPE, /* --sweep takes it if its role is ROLE_RECIPE */
    SWEEP_NEVER,     /* it changes what a score means, or what the members are */
    SWEEP_SAME_ROWS,
    SWEEP_NEW_ROWS, /* each value needs the data encoded again */
} SweepRole;

typedef struct {
    mlpc_option about;
    OptionRole role;
    OptionKind kind;
    size_t offset; /* in Settings */
    double min, max;
    const char *preset; /* the default, where the data does not choose it */
    const char *plain;  /* the default under --plain */
    SweepRole sweep;
} Option;

enum { MAX_OPTIONS = 96 };

/* Ends with a NULL name. */
extern const Option options[];

/* The description of option `index`; NULL if there is none. */
const mlpc_option *option_at(int index);

/* For an unknown name, suggests the nearest. */
Status option_find(const Option **option, const char *name);

/* Writes the option's field, or nothing on failure. A string's field points at `value`. */
Status option_parse(const Option *option, Settings *settings, const char *value);

#endif
