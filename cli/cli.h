/* The command. Results go to stdout, and everything else to stderr. */
#ifndef MLPC_CLI_CLI_H
#define MLPC_CLI_CLI_H

#include "mlpc.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    mlpc_settings *settings;
    char **operands;
    int count;
} Call;

typedef struct {
    const char *name;
    unsigned bit;    /* its MLPC_FOR_ bit */
    int least, most; /* operands */
    int (*run)(const Call *call);
    const char *usage, *summary, *examples;
} Command;

/* Ends with a NULL name. */
extern const Command commands[];

/* Each returns an exit code. */
int command_train(const Call *call);
int command_predict(const Call *call);
int command_eval(const Call *call);
int command_export(const Call *call);
int command_info(const Call *call);
int command_bench(const Call *call);

/* Writes what `predict` would print, after each row's place and fold. */
void put_out_of_fold(FILE *out, const mlpc_model *model, const mlpc_predictions *batch);

/* Runs the command here, or on each rank where there are several. */
int run_on_ranks(const Command *command, const Call *call);
/* NULL unless this process is one of several ranks. */
extern mlpc_ranks *joined_ranks;

void print_overview(FILE *out);
void print_help(const Command *command);
void print_manual(void);

/* fprintf for a few lines that hold a path or a name, whose control characters are spelled out. The
 * library's messages and notes come that way already. */
void say(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Prints the library's message, unless all went well. */
int exit_code(mlpc_status status);
/* Prints a message, unless rank 0 is there to do so, and returns `code`. */
int complain(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* An mlpc_log whose context is a FILE. */
void log_to(const char *lines, void *stream);

bool stage_is(const mlpc_progress *progress, const char *stage);

/* What a terminal or a log file sees while a run trains. */
typedef struct {
    bool terminal, bar_shown;
    char stage[16];
    int64_t first_step, twentieths; /* of that stage */
    double began_at, shown_at;
} Display;

void display_start(Display *display, bool terminal, const mlpc_progress *progress);
void display_update(Display *display, const mlpc_progress *progress);
void display_clear(Display *display);

#endif
